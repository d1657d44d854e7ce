"""What the launchers of all jobs do alike."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

from bpe import machine
from bpe.errors import InputError
from bpe.splitting.rules import SplitRules
from bpe.storage import Location
from bpe.types import Json
from pipelines.corpus.plan import Ranges, Shard, choose_shard_size, plan_in_order, plan_shards, shard_cost
from pipelines.corpus.source import Listing, Source
from pipelines.corpus.word_tables import write_part
from pipelines.interrupts import interrupts
from pipelines.jobs.corpus import locate, needless_options
from pipelines.jobs.models import Models
from pipelines.jobs.standard_input import with_standard_input
from pipelines.options import Options
from pipelines.runners.display import Display
from pipelines.runners.launch import choose_runner, launch, watched
from pipelines.runners.runner import Job
from pipelines.spec.running import RunningSpec
from pipelines.steps.chain import Steps
from pipelines.steps.messages import Tally
from pipelines.steps.sample import budget_for
from pipelines.steps.sum import Keep, rounds_for, sum_words
from pipelines.terminal import naming_flags
from pipelines.work.files import DamagedWork
from pipelines.work.folder import ScratchFolder, WorkFolder, new_run

WORK = ".bpe-work"  # the default work folder, inside the output
_USUAL_WORKERS = 2
_SMALL_WORKER = 2 * 10**9  # the memory to reckon with where the launcher cannot know it


def work_root(options: Options, output: Location) -> Location:
    return locate(options.work_dir, options) if options.work_dir else output / WORK


def work_folder(options: Options, output: Location, job: str) -> WorkFolder:
    """For a job that has no use for its work once its output is written."""
    return (WorkFolder if options.work_dir else ScratchFolder)(work_root(options, output), job)


class Plan(NamedTuple):
    sources: list[Source]
    shards: list[Shard]
    max_bad_share: float
    workers: int

    @property
    def cost(self) -> int:
        """About the bytes of text."""
        return sum(map(shard_cost, self.shards))

    @property
    def fair_share(self) -> int:
        return self.cost // self.workers + 1

    @property
    def rounds(self) -> int:
        return rounds_for(self.cost, len(self.shards))

    def sum_words(self, keep: Keep = write_part) -> Steps[Tally, Tally]:
        return sum_words(self.rounds, len(self.shards), self.max_bad_share, keep)


class Invocation:
    """One call of a job."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.display = Display(options.quiet)
        self.models = Models(options, self.display)
        self.runner = choose_runner(RunningSpec(*(getattr(options, field.name) for field in fields(RunningSpec))))
        self._began = time.monotonic()

    def output(self) -> Location:
        if not self.options.output:
            raise InputError("no output: give --output URL")
        return locate(self.options.output, self.options)

    def check_runner(self, *locations: Location) -> None:
        """Comes before anything is listed or read."""
        options = self.options
        urls = [
            *options.inputs,
            *(url for source in options.sources for url in (*source.paths, *source.heldout, *source.parallel)),
        ]
        urls += [options.counts] if options.counts else []
        self.runner.check([*locations, *(locate(url, options) for url in urls)])

    def plan(
        self, listings: Sequence[Listing], rules: SplitRules, stored: Callable[[Listing], list[Ranges]] | None = None
    ) -> Plan:
        size = self.options.shard_size or choose_shard_size(listings, self.runner.workers)
        return self._planned(listings, plan_shards(listings, rules, size, stored))

    def plan_in_order(self, listings: Sequence[Listing], rules: SplitRules) -> Plan:
        """Its shards become files, which should not depend on the machine."""
        size = self.options.shard_size or choose_shard_size(listings, _USUAL_WORKERS)
        return self._planned(listings, plan_in_order(listings, rules, size))

    def _planned(self, listings: Sequence[Listing], shards: list[Shard]) -> Plan:
        self.models.warn(*(note for listing in listings for note in listing.source.notes))
        self.models.warn(*needless_options(listings, self.options))
        sources = [listing.source for listing in listings]
        return Plan(sources, shards or [Shard(0, [])], self.options.max_bad_share, self.runner.workers)

    def has_large_table(self, plan: Plan) -> bool:
        """Whether the word table may pass the coordinator's budget, so that the workers should handle it."""
        memory = machine.memory() if self.runner.is_local else self.runner.coordinator_memory or _SMALL_WORKER
        return plan.cost > (self.options.max_table_size or budget_for(memory))

    def run(self, job: Job, files: Mapping[str, bytes] | None = None, fallback: Job | None = None) -> Json:
        """Launch a job, with these files in its run's folder.

        If a work file turns out to be damaged, launch it once more, or the `fallback`.
        """

        def attempt(job: Job) -> Json:
            interrupts.release()
            if self.runner.is_local:
                job.work.mark_process()
            for name, data in (files or {}).items():
                job.work.file(name).write(data)
            return launch(self.runner, job, self.display)

        try:
            summary = attempt(job)
        except DamagedWork as error:
            self.display.warn(f"{error}; redoing it")
            summary = attempt((fallback or job)._replace(work=replace(job.work, run=new_run())))
        return self.conclude(summary)

    def conclude(self, summary: Json) -> Json:
        self.models.warn(*summary.get("warnings", ()))
        self.models.note(*summary.get("notes", ()))
        return summary | {**self.models.remarks, "seconds": round(time.monotonic() - self._began, 3)}


@contextlib.contextmanager
def invoked(options: Options) -> Iterator[Invocation]:
    invocation = Invocation(options)
    with (
        naming_flags(),
        interrupts.guarded(),
        watched(invocation.display),
        with_standard_input(options, invocation.runner) as spooled,
    ):
        invocation.options = spooled
        yield invocation
