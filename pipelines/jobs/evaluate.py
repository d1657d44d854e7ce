"""`evaluate` and `diff`: count held-out text with the training graph, and encode each distinct word once."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bpe.errors import InputError
from bpe.formats.loading import Model
from bpe.judging.diff import diff_models
from bpe.judging.usage import RENYI_DEFINITION, Measured, Usage, judge
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.corpus.source import Listing
from pipelines.interrupts import interrupts
from pipelines.jobs import corpus
from pipelines.jobs.invocation import Invocation, invoked, refusing
from pipelines.options import SourceOptions
from pipelines.output.folder import check_writable
from pipelines.runners.runner import Job
from pipelines.steps.count import CountWords
from pipelines.steps.measure import Measure, Usages
from pipelines.work.folder import WorkFolder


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
    elif not invocation.runner.is_local:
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
            plan, measuring = invocation.plan(listings, rules), Measure([one.model.vocabulary for one in alike])
            steps = CountWords(plan.sources, rules) | plan.sum_words(measuring.keep) | measuring
            usages = Usages(**invocation.run(Job("evaluate", steps, plan.shards, WorkFolder(work))))
            interrupts.release()
            for name in (listing.source.name for listing in listings):
                for one, (uses, words, size) in zip(alike, usages.by_source[name], strict=True):
                    if not size:
                        raise InputError(f"the held-out source {name!r} has no text")
                    one.usages[name] = Usage(np.array(uses, np.int64), words, size)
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
