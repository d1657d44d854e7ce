"""`evaluate` and `diff`: count held-out text with the training graph, and encode each distinct word once."""

import contextlib
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from bpe.errors import InputError
from bpe.judging.diff import diff_models
from bpe.judging.figures import RENYI_DEFINITION, judge
from bpe.judging.usage import AnyModel, Measured, meter_of
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.corpus.source import Listing
from pipelines.interrupts import interrupts
from pipelines.jobs import corpus
from pipelines.jobs.invocation import Invocation, invoked
from pipelines.jobs.models import refusing
from pipelines.options import SourceOptions
from pipelines.output.folder import check_writable
from pipelines.runners.runner import Job
from pipelines.steps.count import CountWords
from pipelines.steps.measure import Measure, Usages
from pipelines.units import counted
from pipelines.work.folder import WorkFolder


def heldout_listings(invocation: Invocation) -> list[Listing]:
    """Each path of `on` as a source of its own, or else the config's held-out files."""
    options = invocation.options
    places = [corpus.locate(url, options) for url in dict.fromkeys(options.on)]
    stems = [place.name.partition(".")[0] for place in places]
    times = Counter(stems)
    names = [
        stem if times[stem] == 1 and stem.strip("*?") else str(place) for stem, place in zip(stems, places, strict=True)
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


def measure(invocation: Invocation, models: Sequence[AnyModel], listings: Sequence[Listing]) -> list[Measured]:
    """The text is counted once for each distinct way of splitting it."""
    measured, meters = [Measured(model, {}) for model in models], list(map(meter_of, models))
    with _work_folder(invocation) as work:
        for rules in dict.fromkeys(meter.rules for meter in meters):
            alike = [number for number, meter in enumerate(meters) if meter.rules == rules]
            plan, measuring = invocation.plan(listings, rules), Measure([meters[number] for number in alike])
            steps = CountWords(plan.sources, rules, plan.fair_share) | plan.sum_words(measuring.keep) | measuring
            usages = Usages(**invocation.run(Job("evaluate", steps, plan.shards, WorkFolder(work))))
            interrupts.release()
            for name in (listing.source.name for listing in listings):
                for number, usage in zip(alike, usages.of(name), strict=True):
                    measured[number].usages[name] = usage
                    if not usage.bytes:
                        raise InputError(f"the held-out source {name!r} has no text")
    for one in measured:
        if dropped := one.total().dropped:
            invocation.models.warn(
                f"{one.model.location} has no token for {counted(dropped, 'byte')} of the text; "
                "like Hugging Face, its figures leave that out"
            )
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
        loaded = invocation.models.open_any(as_list(models), options)
        if not (listings := heldout_listings(invocation)):
            raise InputError("no text to evaluate on: give --on INPUT, or a --config whose sources have heldout files")
        measured = measure(invocation, loaded, listings)
    judged = [{"model": str(one.model.location), **judge(one)} for one in measured]
    return {"models": judged, "renyi_efficiency": RENYI_DEFINITION, "warnings": invocation.models.warnings}


def diff(
    old: Url, new: Url, *, on: Url | Sequence[Url] | None = None, config: Url | None = None, **options: Any
) -> Json:
    """What changed between two models. With held-out text, the overlap is weighted by use on that."""
    with invoked(load_options("diff", config, {"on": on, **options})) as invocation:
        before, after = invocation.models.open_all([str(old), str(new)], options)
        uses = None
        if listings := heldout_listings(invocation):
            first, second = measure(invocation, [before, after], listings)
            uses = first.total().uses, second.total().uses
    return {"old": str(before.location), "new": str(after.location), **diff_models(before, after, uses)}
