"""What the launcher needs to know of each Beam runner."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bpe.errors import InputError
from bpe.storage import Location
from bpe.types import Json
from pipelines.corpus.plan import Shard
from pipelines.runners.display import Display
from pipelines.spec.running import RunningSpec
from pipelines.steps.chain import Run, Steps
from pipelines.steps.tickets import Ticket
from pipelines.work.count_files import BLOCKS
from pipelines.work.folder import WorkFolder
from pipelines.work.progress import Progress
from pipelines.work.remote_progress import RemoteProgress


class Job(NamedTuple):
    """What a runner is given."""

    command: str
    steps: Steps[Ticket, Any]  # they end in one `Record`
    shards: list[Shard]
    work: WorkFolder


class Runner:
    """Any Beam runner, by its name. Its workers must have this package installed."""

    is_local = False
    coordinator_memory: int | None = None
    waits = True
    poll_seconds = 1.0

    def __init__(self, spec: RunningSpec) -> None:
        self.spec = spec
        self.workers = spec.workers or 64  # how many to plan shards for

    def check(self, locations: Sequence[Location]) -> None:
        """Refuse, before any work, what cannot run here. `locations` are all that workers will use."""
        for location in locations:
            if location.protocol == "memory":
                raise InputError(f"{location} is in this process's memory, which workers do not share")

    def beam_runner(self) -> Any:
        from apache_beam.runners.runner import create_runner

        try:
            return create_runner(self.spec.runner)
        except (ValueError, ImportError) as error:
            cause = (
                f": {error}"
                if isinstance(error, ImportError)
                else "; use local, dask, dataflow or a Beam runner's name"
            )
            raise InputError(f"cannot use the runner {self.spec.runner!r}{cause}") from None

    @contextlib.contextmanager
    def flags(self, job: Job) -> Iterator[list[str]]:
        """Beam's flags, valid until the job has been submitted. The user's own come after, and win."""
        yield []

    def begin(self, work: WorkFolder) -> Run:
        return Run(work, RemoteProgress(work) if self.waits else Progress())

    @contextlib.contextmanager
    def starting(self, tickets: list[Ticket], steps: Steps[Ticket, Any], run: Run) -> Iterator[Steps[Ticket, Any]]:
        """Around the job, from before Beam is imported. Gives the steps for the graph."""
        yield steps

    def submitted(self, result: Any, display: Display) -> Json:
        """Called once Beam has taken the job. Returns what the summary should say of it."""
        return {}

    def wait(self, result: Any) -> Json:
        """Block until the job ends, and raise if it failed. Returns more for the summary."""
        result.wait_until_finish()
        return {}

    def cancel(self, result: Any) -> None:
        with contextlib.suppress(NotImplementedError):
            result.cancel()


class DaskRunner(Runner):
    _width = 1  # set for each job

    def _has_flag(self, *names: str) -> bool:
        return any(flag.startswith(names) for flag in self.spec.beam_args)

    def check(self, locations: Sequence[Location]) -> None:
        super().check(locations)
        if not self._has_flag("--dask_client_address", "--dask_scheduler_file"):
            raise InputError("name the cluster, as in: --runner dask -- --dask_client_address=tcp://HOST:8786")

    def beam_runner(self) -> Any:
        try:
            import distributed  # noqa: F401

            from pipelines.runners.dask_graph import GatheringDaskRunner
        except ImportError:
            raise InputError("--runner dask needs beam-bpe's dask extra, as in pip install '.[dask]'") from None
        logging.getLogger("distributed").setLevel(logging.ERROR)
        return GatheringDaskRunner(self._width)

    @contextlib.contextmanager
    def flags(self, job: Job) -> Iterator[list[str]]:
        self._width = min(4 * self.workers, max(len(job.shards), BLOCKS))
        # Left alone, the runner gives 128 shards to one worker.
        is_set = self._has_flag("--dask_npartitions", "--dask_partition_size")
        yield [] if is_set else [f"--dask_partition_size={len(job.shards) // 1024 + 1}"]

    def wait(self, result: Any) -> Json:
        with result.client:
            return super().wait(result)
