"""Training as a step in a user's own Beam pipeline."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from bpe.errors import InputError
from bpe.formats.manifest import Inputs
from bpe.splitting.rules import SplitRules
from bpe.splitting.splitter import Splitter
from bpe.types import Url
from bpe.words.texts import Texts
from pipelines.config import load_options
from pipelines.corpus.reading import Statistics
from pipelines.corpus.sampling import drawn
from pipelines.corpus.source import DEFAULT_SOURCE
from pipelines.corpus.streams import BLOCK
from pipelines.jobs import settings
from pipelines.jobs.invocation import Invocation, work_folder
from pipelines.jobs.models import refusing
from pipelines.output.folder import OutputFolder
from pipelines.steps import graph
from pipelines.steps.chain import Run
from pipelines.steps.count import counters
from pipelines.steps.counting import CountWriter
from pipelines.steps.messages import Tally
from pipelines.steps.mix import MixSources
from pipelines.steps.publish import Finish, publish
from pipelines.steps.sum import sum_words
from pipelines.work import keys
from pipelines.work.folder import WorkFolder, new_run
from pipelines.work.progress import Progress

_ROUNDS = 3  # the input's size is unknown; this many rounds of summing serve for terabytes
_FOR_FILES = {
    "inputs",
    "sources",
    "counts",
    "runner",
    "workers",
    "shard_size",
    "beam_args",
    "dry_run",
    "wait",
    "group_by",
}


class TrainVocabulary(beam.PTransform):
    """Train on a bounded `PCollection[str]` of documents, and write the model that `train` would.

    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     documents = pipeline | beam.Create(["low lower lowest", "new newer newest"])
    ...     summary = documents | TrainVocabulary(output="model/", vocab_size=260)

    It takes `train`'s options for the model and the output, and yields one element, the summary.
    """

    def __init__(self, *, config: Url | None = None, **options: Any) -> None:
        super().__init__()
        if unusable := options.keys() & _FOR_FILES:
            raise InputError(f"TrainVocabulary has no option {min(unusable)!r}: its pipeline decides that")
        loaded = load_options("train", config, options)
        self._options = loaded.model_copy(
            update={"inputs": (), "sources": (), "group_by": None, "runner": "local", "wait": True}
        )

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        options = self._options
        invocation = Invocation(self._options)
        output = OutputFolder(invocation.output(), options.overwrite)
        recipe = settings.training(options, invocation.models.origins())
        recipe.tell(invocation.models)
        with refusing():
            output.check(recipe.start)
        work = work_folder(options, output.location, keys.job_key(str(output.location), recipe.settings, ""))
        counting = _CountDocuments(work, recipe.start.word_rules, options.sample)
        tallies = documents | beam.WindowInto(GlobalWindows()) | "Count" >> beam.ParDo(counting)
        # With no documents nothing would reach the coordinator, and the job would end without a word.
        start = documents.pipeline | "Start" >> beam.Create([None]) | "Count nothing" >> beam.ParDo(counting)
        memory = options.coordinator_memory if "coordinator_memory" in options.model_fields_set else None
        steps = (
            sum_words(_ROUNDS, 0, 1.0)
            | MixSources(recipe.manifest(Inputs()), {})
            | recipe.learn(options, memory, on_workers=True, plan=None)
            | publish(output, on_workers=True)
            | Finish()
        )
        summaries = graph.apply((start, tallies) | beam.Flatten(), steps, Run(work, Progress()), memory)
        return summaries | "Summary" >> beam.Map(lambda element: element[1][1].to_json())


@beam.typehints.with_output_types(tuple[int, Any])
class _CountDocuments(beam.DoFn):
    """A bundle is a shard. Its files are named only once they are stored, so a failed bundle counts nothing.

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
        tally = Tally(statistics={DEFAULT_SOURCE: self._statistics}, files=self._writer.finish())
        graph.count(counters(tally))
        yield GlobalWindows.windowed_value((graph.GATHERED, (self._work.run, tally)))
        del self._writer, self._splitter
