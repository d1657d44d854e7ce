"""The counting step of `TrainVocabulary`, whose documents are the elements of a PCollection and not files."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from bpe.errors import InputError
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.corpus.byte_blocks import BLOCK
from pipelines.corpus.read_context import Statistics
from pipelines.corpus.sampling import drawn
from pipelines.corpus.source import DEFAULT_SOURCE
from pipelines.steps import graph
from pipelines.steps.count import counters
from pipelines.steps.count_writer import CountWriter
from pipelines.steps.messages import ShardCounts
from pipelines.work.folder import WorkFolder, new_run


@beam.typehints.with_output_types(tuple[int, Any])
class CountElements(beam.DoFn):
    """Counts each bundle as a shard. Its count files are announced only at its end, so a failed bundle adds nothing.

    A template's graph is launched many times, so each bundle names a run of its own, and the next step joins them.
    """

    def __init__(self, work: WorkFolder, rules: SplitRules, sample: float | None) -> None:
        super().__init__()
        self._work = work
        self._rules = rules
        self._sample = sample

    def start_bundle(self) -> None:
        self._work = replace(self._work, run=new_run())
        self._splitter = Splitter(self._rules)
        self._statistics = Statistics()
        self._writer = CountWriter(self._work.root, self._work.new_name("bundles"), DEFAULT_SOURCE, itertools.count())
        self._batch: list[bytes] = []
        self._size = 0

    def process(self, document: Any) -> None:
        if not isinstance(document, str | None):
            raise InputError(f"TrainVocabulary takes documents as str, and got {type(document).__name__}")
        if document:
            try:
                self._batch.append(document.encode())
            except UnicodeEncodeError:
                raise InputError(f"a document has a lone surrogate: {document[:60]!a}") from None
            self._size += len(self._batch[-1])
        if self._size >= BLOCK:
            self._count_batch()

    def _count_batch(self) -> None:
        documents = drawn(Texts.of(self._batch), self._sample)
        self._writer.add_documents(documents, self._splitter, self._statistics, "a document")
        self._statistics.add(Statistics(len(documents), documents.size, unsampled=len(self._batch) - len(documents)))
        self._batch = []
        self._size = 0

    def finish_bundle(self) -> Iterator[Any]:
        self._count_batch()
        counts = ShardCounts(statistics={DEFAULT_SOURCE: self._statistics}, files=self._writer.finish())
        graph.count(counters(counts))
        yield GlobalWindows.windowed_value((graph.GATHERED, (self._work.run, counts)))
        del self._writer, self._splitter
