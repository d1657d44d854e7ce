"""`evaluate` and `diff`: count held-out text with the training graph, and encode each distinct word once."""

import contextlib
import operator
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from bpe.errors import InputError
from bpe.formats.loading import LoadedTokenizer
from bpe.judging.diff import diff_models
from bpe.judging.figures import RENYI_DEFINITION, fairness, judge
from bpe.judging.usage import AnyTokenizer, Measured, Meter, Usage, measure_by
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.corpus.source import DEFAULT_SOURCE, Listing
from pipelines.corpus.usages import measure_here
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
from pipelines.work import keys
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
    names = [DEFAULT_SOURCE] if options.group_by and len(names) == 1 else names  # its groups go by their values alone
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


def measure(invocation: Invocation, models: Sequence[AnyTokenizer], listings: Sequence[Listing]) -> list[Measured]:
    """The text is counted once for each distinct way of splitting it."""

    def by_source(meters: list[Meter]) -> dict[str, list[Usage]]:
        rules = meters[0].rules
        plan = invocation.plan(listings, rules)
        measuring = Measure(meters)
        steps = CountWords(plan.sources, rules, plan.fair_share) | plan.sum_words(measuring.keep) | measuring
        usages = Usages(**invocation.run(Job("evaluate", steps, plan.shards, WorkFolder(work))))
        interrupts.release()
        return usages.of(listing.source.name for listing in listings)

    with _work_folder(invocation) as work:
        measured = _with_text(measure_by(models, by_source), "held-out")
    for one in measured:
        if dropped := one.total().dropped:
            invocation.models.warn(
                f"{one.model.location} has no token for {counted(dropped, 'byte')} of the text; "
                "like Hugging Face, its figures leave that out"
            )
    return measured


def _with_text(measured: list[Measured], kind: str) -> list[Measured]:
    if empty := [name for one in measured for name, usage in one.usages.items() if not usage.bytes]:
        raise InputError(f"the {kind} source {empty[0]!r} has no text")
    return measured


def _parallel_listings(invocation: Invocation, models: Sequence[AnyTokenizer]) -> list[Listing]:
    """The config's translations of one text: the held-out ones if there are any, and never some of each."""
    options = invocation.options
    sources = () if options.on else options.sources
    key = "heldout_parallel" if any(source.heldout_parallel for source in sources) else "parallel"
    with refusing():
        listings = corpus.list_judged(sources, options, operator.attrgetter(key))
    steered_by = {
        source.parallel_sha256
        for model in models
        if isinstance(model, LoadedTokenizer)
        for source in model.settings.sources
    }
    if any(keys.inputs_key(corpus.input_rows([listing])) in steered_by for listing in listings):
        invocation.models.warn(
            "the parallel text steered a model's training, so it flatters that model; "
            "give each source other translations as heldout_parallel"
        )
    return listings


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
        translations = _parallel_listings(invocation, loaded)
        if not (listings := heldout_listings(invocation) or translations):
            raise InputError("no text to evaluate on: give --on INPUT, or a --config whose sources have heldout files")
        if invocation.options.parallel and len(listings) < 2 and not listings[0].source.settings.group_by:
            raise InputError("--parallel compares translations of one text: give --on once for each, or --group-by")
        measured = measure(invocation, loaded, listings)
        parallel = measured if invocation.options.parallel or listings is translations else []
        if translations and not parallel:
            parallel = _with_text(measure_here(loaded, translations), "parallel")
    judged = [
        {"model": str(one.model.location), **judge(one), "parallel": fairness(parallel[number]) if parallel else None}
        for number, one in enumerate(measured)
    ]
    return {"models": judged, "renyi_efficiency": RENYI_DEFINITION, **invocation.models.remarks}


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
