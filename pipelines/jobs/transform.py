"""Training as a step in a user's own Beam pipeline."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from bpe.errors import InputError
from bpe.splitting.splitter import Splitter
from bpe.words.texts import Texts
from pipelines.config import Url, load_options
from pipelines.coordinator import publish
from pipelines.corpus.reading import Statistics
from pipelines.corpus.streams import BLOCK
from pipelines.corpus.word_tables import DEFAULT_SOURCE
from pipelines.jobs.invocation import Invocation, refusing, work_folder
from pipelines.jobs.settings import output_goal
from pipelines.stages import graph
from pipelines.stages.count import RunWriter, temporary_name, words_of
from pipelines.stages.job import Counted, Job, digest_of

_LEVELS = 3  # the input's size is unknown; this many rounds of summing serve for terabytes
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
}


class TrainVocabulary(beam.PTransform):
    """Train on a bounded `PCollection[str]` of documents, and write the model that `train` would.

    >>> summary = documents | TrainVocabulary(output="gs://bucket/vocab", vocab_size=32768)

    It takes `train`'s options for the model and the output, and yields one element, the summary.
    """

    def __init__(self, *, config: Url | None = None, **options: Any) -> None:
        super().__init__()
        if unusable := options.keys() & _FOR_FILES:
            raise InputError(f"TrainVocabulary has no option {min(unusable)!r}: its pipeline decides that")
        loaded = load_options("train", config, options)
        self._options = loaded.model_copy(update={"inputs": (), "sources": (), "runner": "local", "wait": True})

    def expand(self, documents: beam.PCollection) -> beam.PCollection:
        options, invocation = self._options, Invocation(self._options)
        output = invocation.output()
        base = invocation.model(options.base) if options.base else None
        goal, rules = output_goal(options, output, merging=True, base=base)
        with refusing():
            publish.check_replaceable(output, options.overwrite)
            publish.check_writable(output)
        key = digest_of(str(output), goal.settings)
        job = Job(
            goal,
            rules,
            work_folder(invocation.options, output),
            key,
            levels=_LEVELS,
            owns_work=not options.work_dir,
            detached=True,
        )
        counts = documents | beam.WindowInto(GlobalWindows()) | "Count" >> beam.ParDo(_CountDocuments(job))
        # With no documents nothing would reach the coordinator, and the job would end without a word.
        start = documents.pipeline | "Start" >> beam.Create([(graph.GATHERED, Counted())]).with_output_types(
            tuple[int, Any]
        )
        hints = (
            {"min_ram": f"{options.coordinator_memory}B"} if "coordinator_memory" in options.model_fields_set else {}
        )
        return graph.sum_and_coordinate((start, counts) | beam.Flatten(), job, hints) | beam.Values()


@beam.typehints.with_output_types(tuple[int, Any])
class _CountDocuments(beam.DoFn):
    """A bundle is a shard. Its runs are named only once they are stored, so a failed bundle counts nothing."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def start_bundle(self) -> None:
        self._splitter, self._statistics = Splitter(self._job.rules), Statistics()
        self._writer = RunWriter(self._job.work, temporary_name(self._job, "bundles"), DEFAULT_SOURCE, 0)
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
        self._writer.add(words_of(Texts.of(self._batch), self._splitter, self._statistics, "a document"))
        self._statistics.add(Statistics(len(self._batch), self._size))
        self._batch, self._size = [], 0

    def finish_bundle(self) -> Iterator[Any]:
        self._count_batch()
        counted = Counted(statistics={DEFAULT_SOURCE: self._statistics})
        graph.report_counters(counted)
        for message in (counted, *self._writer.finish()):
            yield GlobalWindows.windowed_value((graph.GATHERED, message))
        del self._writer, self._splitter
