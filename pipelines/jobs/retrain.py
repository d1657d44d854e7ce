"""`retrain`: the scheduled job."""

import time
from collections.abc import Sequence
from typing import Any

from bpe.errors import InputError
from bpe.formats.folder import INPUTS, FinishedOutput
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.manifest import MANIFEST, Pointer, Settings, Version, repair, sha256
from bpe.formats.ours import read_columns
from bpe.types import Json, Url
from pipelines.compat import misread
from pipelines.config import load_options
from pipelines.corpus.preview import describe_plan
from pipelines.corpus.source import Listing
from pipelines.jobs import corpus, finishing, settings
from pipelines.jobs.checking import checks_of, what_is_checked
from pipelines.jobs.invocation import Invocation, invoked, work_root
from pipelines.jobs.models import refusing
from pipelines.jobs.night import Night
from pipelines.jobs.standard_input import STANDARD_INPUT
from pipelines.options import Options
from pipelines.output.checks import Checks
from pipelines.output.folder import check_writable
from pipelines.output.history import History
from pipelines.output.summary import Summary
from pipelines.steps.mix import MixSources
from pipelines.steps.versions import Check, publish_version, with_status
from pipelines.work import keys
from pipelines.work.folder import WorkFolder

_EXAMPLES = 10


def retrain(inputs: Url | Sequence[Url] | None = None, *, config: Url | None = None, **options: Any) -> Json:
    """Count what is new, train, check the result, and publish it as a version under `output`.

    The summary's `status` is `published`, `unchanged`, `rejected` (the checks failed) or `superseded`
    (another run published first). The other options and the errors are those of `train`.
    """
    loaded = load_options("retrain", config, {"inputs": inputs, **options})
    if STANDARD_INPUT in loaded.inputs:
        raise InputError("retrain compares files with those of its last run, so it cannot read standard input")
    with invoked(loaded) as invocation:
        history = History(invocation.output())
        invocation.check_runner(history.root, work_root(invocation.options, history.root))
        while True:
            as_of = time.time()
            summary = Summary.of_nothing(history.root).to_json() | _run(invocation, history, as_of)
            # A run that lost to one with an older view of the corpus still has news to publish.
            if summary.get("status") != "superseded" or history.latest().as_of >= as_of:
                return summary


def _run(invocation: Invocation, history: History, as_of: float) -> Json:
    options = invocation.options
    with refusing():
        latest, parent = _latest(history)
        listings = corpus.list_training(options, may_be_empty=bool(parent))
        checks = checks_of(options, listings)
        inputs, input_list = corpus.record_inputs(listings)
    _note_blind_files(invocation, listings)
    _warn_of_edits(invocation, parent)
    origins = invocation.models.origins()._replace(is_familiar=bool(parent and parent.settings.base))
    with refusing():
        recipe = settings.training(options, origins)
    fingerprint = _fingerprint(recipe.settings, options, inputs.sha256, history, latest, parent)
    check_fingerprint = keys.check_fingerprint(fingerprint, latest.version or None, *what_is_checked(checks))
    known = None if options.dry_run else _known_outcome(history, latest, fingerprint, check_fingerprint)
    if known and not _was_misread(history, listings):
        return invocation.conclude(known.but(bytes_read=0, shards_counted=0, shards_reused=0, warnings=[]).to_json())
    if parent and options.grow_by:
        grown = options.model_copy(update={"vocab_size": len(parent.vocabulary) + options.grow_by})
        recipe = settings.training(grown, origins._replace(base=parent))
    recipe.tell(invocation.models)

    rules = recipe.start.word_rules
    work = WorkFolder(work_root(options, history.root), fingerprint)
    night = Night(invocation, listings, rules, work, keys.history_key(str(history.root)))
    plan = night.plan
    if options.dry_run:
        to_read = sum(piece.size for shard in plan.shards if not shard.stored for piece in shard.pieces)
        return describe_plan(listings, plan.shards, rules, sample=True) | {"bytes_to_read": to_read}
    check_writable(history.root)
    check_writable(work.root)
    _note_unchecked_sources(invocation, listings, checks)
    history.begin(latest)
    version = Version(
        version=history.new_name(),
        parent=latest.version or None,
        input_changes=_input_changes(listings, parent),
        fingerprint=fingerprint,
        check_fingerprint=check_fingerprint,
    )
    manifest = recipe.manifest(inputs).but(version=version)
    is_large = invocation.has_large_table(plan)
    rest = (
        MixSources(manifest, {source.name: 0 for source in plan.sources}, sha256(input_list))
        | recipe.learn(options, invocation.runner.coordinator_memory, is_large, plan)
        | Check(history, version, checks)
        | publish_version(history, version, latest, as_of, is_large)
    )
    whole = night.from_shards(rest)
    return invocation.run(night.from_sums(rest) or whole, {INPUTS: input_list} | recipe.files(plan), fallback=whole)


def _latest(history: History) -> tuple[Pointer, LoadedTokenizer | None]:
    if (history.root / MANIFEST).entry():
        raise InputError(f"{history.root} holds the output of bpe train; versions need a folder of their own")
    latest = history.latest()
    try:
        return latest, history.model(latest.version) if latest.version else None
    except InputError as error:
        raise InputError(f"{error}\nThat is the latest version: restore it, or {repair(history.root)}") from None


def _fingerprint(
    asked: Settings, options: Options, inputs: str, history: History, latest: Pointer, parent: LoadedTokenizer | None
) -> str:
    """A base's roles and template count only where they would reach the next version.

    They do not once the model grows from its parent. And 1.0 did not read them: that this release does is no news.
    """
    made = parent.manifest if parent else None
    made_by_1_0 = made.version if made and made.beam_bpe_version.startswith("1.0") else None
    if options.base and (options.grow_by or made_by_1_0):
        without = keys.fingerprint(asked.but(conventions_sha256=finishing.asked_for(options)), options.grow_by, inputs)
        if options.grow_by:
            return without
        if made_by_1_0 and without in (made_by_1_0.fingerprint, history.standing_fingerprint(latest)):
            return without
    return keys.fingerprint(asked, options.grow_by, inputs)


def _warn_of_edits(invocation: Invocation, parent: LoadedTokenizer | None) -> None:
    if parent and parent.warnings:
        fate = "the next version will not have that"
        if invocation.options.grow_by:
            winner = "the model of --like" if invocation.options.like else "the job's options"
            fate = f"the next version grows from it, but with the roles and any template of {winner}"
        invocation.models.warn(f"{'; '.join(parent.warnings)}; {fate}")


def _note_blind_files(invocation: Invocation, listings: Sequence[Listing]) -> None:
    for source, files in listings:
        if blind := next((source.locate(file) for file in files if file.version.endswith(":")), None):
            invocation.models.note(f"{blind} has no ETag or date, so only a change of size is noticed")


def _note_unchecked_sources(invocation: Invocation, listings: Sequence[Listing], checks: Checks) -> None:
    checked = {source.name for source, _ in checks.heldout}
    if unchecked := [source.name for source, _ in listings if source.name not in checked]:
        invocation.models.note(f"no heldout files for {', '.join(unchecked)}, so compression is not checked there")


def _known_outcome(history: History, latest: Pointer, fingerprint: str, check_fingerprint: str) -> Summary | None:
    """The summary, if these inputs and settings have been dealt with. A rollback stands until they change."""
    current = history.manifest(latest.version) if latest.version else None
    is_current = current and current.version and current.version.fingerprint == fingerprint
    for name in [] if is_current else history.names()[-1:]:
        newest = history.manifest(name)
        version = newest and newest.version
        if newest and version and version.failed_checks and version.check_fingerprint == check_fingerprint:
            return with_status(Summary.of(history.root, newest), history, "rejected")
    if current and (is_current or fingerprint == history.standing_fingerprint(latest)):
        summary = Summary.of(history.root, current).but(input_changes=None, diff=None, failed_checks=[])
        return with_status(summary, history, "unchanged")
    return None


def _was_misread(history: History, listings: Sequence[Listing]) -> bool:
    """Whether the newest version is one that 1.0 made from files that it misread."""
    newest = history.manifest(history.names()[-1])
    if not (newest and newest.beam_bpe_version.startswith("1.0")):
        return False
    had_bad = bool(newest.statistics.bad_records)
    return any(
        misread.any_was_misread(source, [f for f in files if had_bad or misread.is_suspect(source, f)], had_bad)
        for source, files in listings
    )


def _input_changes(listings: Sequence[Listing], parent: LoadedTokenizer | None) -> Json:
    """How many files were added, changed and deleted, with the first few of each."""
    after = {(source, url): version for source, url, _, version in corpus.listed_rows(listings)}
    before = {}
    if parent and parent.manifest:
        columns = read_columns(
            FinishedOutput(parent.location, parent.manifest).read(INPUTS), "source", "url", "version"
        )
        before = {(source, url): version for source, url, version in zip(*columns, strict=True)}
    changes = {
        "added": [url for source, url in after if (source, url) not in before],
        "changed": [key[1] for key, version in after.items() if before.get(key, version) != version],
        "deleted": [url for source, url in before if (source, url) not in after],
    }
    return {kind: {"files": len(urls), "examples": urls[:_EXAMPLES]} for kind, urls in changes.items()}
