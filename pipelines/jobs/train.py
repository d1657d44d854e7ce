"""`train` and `count`."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from bpe.errors import InputError
from bpe.formats import readers
from bpe.formats.folder import COUNTS, INPUTS, FinishedOutput
from bpe.formats.manifest import MANIFEST, sha256
from bpe.storage import Location
from bpe.types import Json, Url
from pipelines.config import load_options
from pipelines.corpus.listing import Selection, list_source
from pipelines.corpus.preview import describe_plan
from pipelines.corpus.source import Listing, ReadSettings
from pipelines.interrupts import interrupts
from pipelines.jobs import corpus, settings
from pipelines.jobs.invocation import Invocation, invoked, work_folder, work_root
from pipelines.jobs.models import refusing
from pipelines.output.folder import OutputFolder, check_writable, settled
from pipelines.output.summary import Summary
from pipelines.runners.runner import Job
from pipelines.steps.count import CountWords, ReadTables
from pipelines.steps.mix import MixSources
from pipelines.steps.publish import CheckParts, publish
from pipelines.work import keys
from pipelines.work.folder import WorkFolder


def train(inputs: Url | Sequence[Url] | None = None, *, config: Url | None = None, **options: Any) -> Json:
    """Count a corpus, learn a vocabulary, and write both to `output`.

    >>> train("corpus/", output="model/", vocab_size=1000, pattern="gpt2")["vocab_size"]
    1000

    The options are those of docs/options.md, and win over the TOML file `config`. Returns the summary.
    Raises `bpe.InputError` for bad options or input, and `bpe.BpeError` if the job fails.
    """
    with invoked(load_options("train", config, {"inputs": inputs, **options})) as invocation:
        return run(invocation, "train")


def count(inputs: Url | Sequence[Url] | None = None, *, config: Url | None = None, **options: Any) -> Json:
    """Like `train`, but write the word table only. `train(counts=...)` goes on from it."""
    with invoked(load_options("count", config, {"inputs": inputs, **options})) as invocation:
        return run(invocation, "count")


def run(invocation: Invocation, command: str) -> Json:
    options = invocation.options
    output = OutputFolder(invocation.output(), invocation.options.overwrite)
    invocation.check_runner(output.location, work_root(options, output.location))
    if options.counts and options.inputs:
        raise InputError("give inputs or --counts, not both")
    with refusing():
        table = corpus.locate(options.counts, options) if options.counts else None
        counts = _our_counts(table) if table else None
        recipe = (settings.training if command == "train" else settings.counting)(
            options, invocation.models.origins(counts)
        )
        listings = [_list_table(table, counts)] if table else corpus.list_training(options)
        inputs, input_list = corpus.record_inputs(listings)
        work = work_folder(options, output.location, keys.job_key(str(output.location), recipe.settings, inputs.sha256))
        if not options.dry_run:
            if summary := _finish_killed_job(output, work):
                return invocation.conclude(summary.to_json())
            output.check(recipe.start if command == "train" else None)
            check_writable(work.root)
        recipe.tell(invocation.models)
        invocation.models.warn(*readers.of_folder(recipe.start, output.location))

    rules = recipe.start.word_rules
    nothing = Summary.of_nothing(output.location).to_json()
    plan = invocation.plan(listings, rules)
    if options.dry_run:
        return nothing | describe_plan(listings, plan.shards, rules, sample=not table)
    known = {} if table else {source.name: 0 for source in plan.sources}
    if counts:
        known = {name: source.documents for name, source in counts.manifest.statistics.sources.items()}
    counted = (
        (ReadTables if table else CountWords)(plan.sources, rules, plan.fair_share)
        | plan.sum_words()
        | MixSources(recipe.manifest(inputs), known, sha256(input_list))
    )
    is_large = invocation.has_large_table(plan)
    memory = invocation.runner.coordinator_memory
    middle = recipe.learn(options, memory, is_large, plan) if command == "train" else CheckParts().steps(is_large)
    steps = counted | middle | publish(output, is_large)
    with output.saying_what_stands():
        return nothing | invocation.run(
            Job(command, steps, plan.shards, work), {INPUTS: input_list} | recipe.files(plan)
        )


def _finish_killed_job(output: OutputFolder, work: WorkFolder) -> Summary | None:
    """Tidy up after this very job, if it was killed once it had published."""
    was_begun_by_1_0 = output.is_begun_by_1_0()
    manifest = output.manifest() if (settled(output.location) / MANIFEST).entry() else None
    if not manifest or manifest.job != work.job:
        return None
    killed = replace(work, run=manifest.run)
    if not (was_begun_by_1_0 or killed.was_killed()):
        return None
    interrupts.hold()
    killed.tidy()
    return Summary.of(output.location, manifest)


def _our_counts(table: Location) -> FinishedOutput | None:
    """The output folder that a word table is, or is in."""
    if not table.entry() and (found := FinishedOutput.find(settled(table))):
        return found
    for counts in (table, table.parent):
        if counts.name == COUNTS and (found := FinishedOutput.at(settled(counts.parent))):
            if counts is not table and len(_list_table(table, None).files) != len(found.table_files):
                raise InputError(f"{table} is not the whole of a word table; give --counts {counts.parent}")
            return found
    if table.is_folder() and (table / COUNTS / "part-00000.parquet").entry():
        raise InputError(f"{table} has no manifest.json, so its word table may be incomplete; count again")
    return None


def _list_table(table: Location, counts: FinishedOutput | None) -> Listing:
    if counts and not counts.table_files:
        raise InputError(f"{counts.folder} has no word table")
    if counts:
        with ThreadPoolExecutor(4) as pool:
            paths = list(pool.map(counts.sound_copy, counts.table_files))
    return list_source("counts", paths if counts else [table], ReadSettings(), Selection())
