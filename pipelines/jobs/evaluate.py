"""`evaluate` and `diff`: count held-out text with the training graph, and encode each distinct word once."""

import contextlib
import functools
import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bpe.errors import InputError
from bpe.judging.diff import diff_models
from bpe.judging.usage import RENYI_DEFINITION, Usage, judge
from bpe.model.encoder import Encoder
from bpe.model.stored import Model
from bpe.model.vocabulary import Vocabulary
from bpe.storage import Location
from bpe.words.table import WordTable
from pipelines.config import Url, load_options
from pipelines.coordinator.publish import check_writable
from pipelines.coordinator.table import read_checked_part
from pipelines.corpus.source import Listing
from pipelines.jobs import corpus
from pipelines.jobs.invocation import Invocation, invoked, refusing
from pipelines.options import SourceOptions
from pipelines.stages.job import Goal, Job, Json, Summed, unique
from pipelines.stages.monitor import Monitor
from pipelines.stages.packed import Packed


@dataclass(frozen=True)
class _UsageGoal(Goal):
    vocabularies: Packed[list[Vocabulary]]  # all with the job's rules of splitting

    @functools.cached_property
    def _encoders(self) -> list[tuple[Encoder, int]]:
        return [(Encoder(vocabulary), len(vocabulary)) for vocabulary in self.vocabularies.value]

    def encode_part(self, tables: Iterable[tuple[str, WordTable]]) -> memoryview:
        usages: dict[tuple[str, int], Usage] = {}
        for source, table in tables:
            for model, (encoder, size) in enumerate(self._encoders):
                usage = Usage.of_words(table, encoder, size)
                usages[source, model] = usages[source, model] + usage if (source, model) in usages else usage
        file = io.BytesIO()
        for usage in usages.values():
            np.save(file, np.append(usage.uses, usage.words))
        return file.getbuffer()

    def finish(self, job: Job, summed: Summed, monitor: Monitor) -> Json:
        statistics, vocabularies = summed.counted.statistics, self.vocabularies.value
        rows = {name: [np.zeros(len(v) + 1, np.int64) for v in vocabularies] for name in statistics}
        for part in summed.parts:
            file = io.BytesIO(read_checked_part(job.work, part))
            for source in dict.fromkeys(source for source, _ in part.groups):
                for row in rows[source]:
                    row += np.load(file)
        for name, source_rows in rows.items():
            for vocabulary, row in zip(vocabularies, source_rows, strict=True):
                for token, uses in zip(
                    vocabulary.special_ids.values(), statistics[name].special_token_counts, strict=False
                ):
                    row[token] = uses
        sources = {name: [statistics[name].text_bytes, [row.tolist() for row in rows[name]]] for name in rows}
        skipped = [(name, s.bad_records, s.skipped_files) for name, s in statistics.items()]
        warnings = [
            f"{name}: skipped {bad:,} bad records and {files:,} binary files"
            for name, bad, files in skipped
            if bad or files
        ]
        return {"sources": sources, "warnings": warnings}


class Measured(NamedTuple):
    """A model with its usage on each source."""

    model: Model
    usages: dict[str, Usage]

    def total_uses(self) -> np.ndarray:
        return np.sum([usage.uses for usage in self.usages.values()], axis=0)


def heldout_listings(invocation: Invocation) -> list[Listing]:
    """Each path of `on` as a source of its own, or else the config's held-out files."""
    options = invocation.options
    places = [corpus.locate(url, options) for url in dict.fromkeys(options.on)]
    stems = [place.name.partition(".")[0] for place in places]
    names = [
        stem if stems.count(stem) == 1 and stem.strip("*?") else str(place)
        for stem, place in zip(stems, places, strict=True)
    ]
    sources = [SourceOptions(name=name, heldout=(place.url,)) for name, place in zip(names, places, strict=True)]
    sources = sources or list(options.sources)
    invocation.runner.check([corpus.locate(url, options) for source in sources for url in source.heldout])
    with refusing():
        return corpus.list_heldout(sources, options)


@contextlib.contextmanager
def _work_folder(invocation: Invocation) -> Iterator[Location]:
    if invocation.options.work_dir:
        work = corpus.locate(invocation.options.work_dir, invocation.options)
        invocation.runner.check([work])
        check_writable(work)
        yield work
    elif invocation.runner.threads is None:
        raise InputError(f"--runner {invocation.options.runner} needs a --work-dir that its workers can reach")
    else:
        with tempfile.TemporaryDirectory(prefix="bpe-") as folder:
            yield Location.of(folder)


def measure(invocation: Invocation, models: Sequence[Model], listings: Sequence[Listing]) -> list[Measured]:
    """The text is counted once for each distinct way of splitting it."""
    measured = [Measured(model, {}) for model in models]
    with _work_folder(invocation) as work:
        for rules in dict.fromkeys(model.vocabulary.rules for model in models):
            alike = [one for one in measured if one.model.vocabulary.rules == rules]
            goal = _UsageGoal(Packed([one.model.vocabulary for one in alike]))
            sources = invocation.run(*invocation.plan(Job(goal, rules, work, unique()), listings))["sources"]
            for name in (listing.source.name for listing in listings):
                size, rows = sources[name]
                if not size:
                    raise InputError(f"the held-out source {name!r} has no text")
                for one, row in zip(alike, rows, strict=True):
                    one.usages[name] = Usage(np.array(row[:-1], np.int64), row[-1], size)
    return measured


def as_list(models: Url | Sequence[Url]) -> list[str]:
    return [str(model) for model in models] if isinstance(models, list | tuple) else [str(models)]


def evaluate(
    models: Url | Sequence[Url],
    *,
    on: Url | Sequence[Url] | None = None,
    config: Url | None = None,
    **options: Any,
) -> Json:
    """How well each model serves each held-out source. docs/evaluating.md defines the figures."""
    with invoked(load_options("evaluate", config, {"on": on, **options})) as invocation:
        loaded = [invocation.model(url) for url in as_list(models)]
        if not (listings := heldout_listings(invocation)):
            raise InputError("no text to evaluate on: give --on INPUT, or a --config whose sources have heldout files")
        measured = measure(invocation, loaded, listings)
    judged = [{"model": str(model.location), **judge(model.vocabulary, usages)} for model, usages in measured]
    return {"models": judged, "renyi_efficiency": RENYI_DEFINITION}


def diff(
    old: Url, new: Url, *, on: Url | Sequence[Url] | None = None, config: Url | None = None, **options: Any
) -> Json:
    """What changed between two models. With held-out text, the overlap is weighted by use on that."""
    with invoked(load_options("diff", config, {"on": on, **options})) as invocation:
        before, after = invocation.model(str(old)), invocation.model(str(new))
        uses = None
        if listings := heldout_listings(invocation):
            first, second = measure(invocation, [before, after], listings)
            uses = first.total_uses(), second.total_uses()
    return {"old": str(before.location), "new": str(after.location), **diff_models(before, after, uses)}
