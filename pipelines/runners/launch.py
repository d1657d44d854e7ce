"""Run a job's graph and watch it to its end."""

import contextlib
import itertools
import logging
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

from numba.core import event

from bpe import storage
from bpe.errors import BpeError, InputError, StorageError
from bpe.kernels import jit, tally
from bpe.types import Json
from pipelines.interrupts import interrupts
from pipelines.runners.dataflow import DataflowRunner
from pipelines.runners.display import Display
from pipelines.runners.local import LocalRunner
from pipelines.runners.runner import DaskRunner, Job, Runner
from pipelines.spec.running import RunningSpec
from pipelines.steps.chain import Run, Steps
from pipelines.steps.publish import Finish, Report
from pipelines.steps.tickets import Ticket, write_plan
from pipelines.work.files import DamagedWork, read_record
from pipelines.work.folder import RESULT
from pipelines.work.progress import describe

_STOP_SECONDS = 3.0


def choose_runner(spec: RunningSpec) -> Runner:
    name = spec.runner.lower().removesuffix("runner")
    if not spec.wait and name != "dataflow":
        raise InputError("--no-wait needs --runner dataflow")
    return {"local": LocalRunner, "dask": DaskRunner, "dataflow": DataflowRunner}.get(name, Runner)(spec)


class _Submission(threading.Thread):
    """Beam in a thread of its own: it would turn Ctrl-C into an error, and shows no progress."""

    def __init__(self, runner: Runner, job: Job, run: Run, display: Display) -> None:
        super().__init__(daemon=True)
        self._runner = runner
        self._job = job
        self._run = run
        self._display = display
        self._tickets = write_plan(job.work, job.shards)
        self.result: Any = None
        self.is_abandoned = False
        # In place of `join` and `is_alive`: after Ctrl-C in a `join`, Python 3.11 takes the thread for ended.
        self.ended = threading.Event()
        self.facts: Json = {}
        self.error: BaseException | None = None

    def run(self) -> None:
        runner = self._runner
        steps = self._job.steps | (Report() if runner.waits else Finish())
        try:
            with runner.starting(self._tickets, steps, self._run) as started:
                self._submit(started)
        except SystemExit:  # from Beam's parser, which has said why
            self.error = InputError("Beam refused the arguments after --")
        except BaseException as error:
            self.error = error
        finally:
            self.ended.set()

    def _submit(self, steps: Steps[Ticket, Any]) -> None:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions

        from pipelines.steps import graph

        runner = self._runner
        beam_runner = runner.beam_runner()
        with runner.flags(self._job) as flags, _as_outside_notebooks():
            options = PipelineOptions([*flags, *runner.spec.beam_args], save_main_session=False)
            pipeline = beam.Pipeline(beam_runner, options)
            graph.apply(graph.shards(pipeline, self._tickets, self._run), steps, self._run, runner.coordinator_memory)
            result = pipeline.run()
        self.facts = runner.submitted(result, self._display)
        self.result = result
        if self.is_abandoned:  # while it was being submitted, when there was no job to cancel yet
            runner.cancel(result)
        elif runner.waits:
            self.facts |= runner.wait(self.result)


@contextlib.contextmanager
def _as_outside_notebooks() -> Iterator[None]:
    """Under IPython, Beam loads its interactive parts, which fail without pandas or with pandas 3, and refuses Dask."""
    hooks = {"apache_beam.pipeline": "alter_label_if_ipython", "apache_beam.runners.dask.dask_runner": "is_in_notebook"}
    with contextlib.ExitStack() as stack:
        for module, name in hooks.items():
            if hasattr(sys.modules.get(module), name):
                stack.callback(setattr, sys.modules[module], name, getattr(sys.modules[module], name))
                setattr(sys.modules[module], name, lambda *_: False)
        yield


class _CompileNotice(event.Listener):
    """Speaks once in a process, however many jobs that runs."""

    _said = False

    def __init__(self, display: Display) -> None:
        self._display = display

    def on_start(self, _: Any) -> None:
        if _CompileNotice._said:
            return
        _CompileNotice._said = True
        if jit.is_kept(tally.add_marked):
            self._display.say("Compiling kernels for their first use on this machine, which takes up to 30 s.")
        else:
            self._display.warn(
                "the kernels are compiled on every run, because there is no writable folder to keep them in. "
                "Set NUMBA_CACHE_DIR to one that lasts, such as a volume"
            )

    def on_end(self, _: Any) -> None:
        pass


class _StorageWarnings(logging.Handler):
    def __init__(self, display: Display) -> None:
        super().__init__(logging.WARNING)
        self._display = display

    def emit(self, record: logging.LogRecord) -> None:
        self._display.warn(record.getMessage())


@contextlib.contextmanager
def watched(display: Display) -> Iterator[None]:
    """Around a whole job: say when Numba compiles or a store makes us wait, and keep Beam's log noise out."""
    beam_log = logging.getLogger("apache_beam")
    handler = logging.NullHandler()
    level = beam_log.level
    beam_log.setLevel(logging.CRITICAL)
    logging.root.addHandler(handler)  # or Beam would install one that prints
    storage.log.addHandler(waits := _StorageWarnings(display))
    try:
        with event.install_listener("numba:compile", _CompileNotice(display)), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="apache_beam|google|distributed|dask")
            yield
    finally:
        display.close()
        storage.log.removeHandler(waits)
        logging.root.removeHandler(handler)
        beam_log.setLevel(level)


def launch(runner: Runner, job: Job, display: Display) -> Json:
    """Run a job, and return its result. After a failure, counts and checkpoints stay for the next run.

    If this raises, the job has published nothing. If it returns, interrupts are held, so that this stays true.
    """
    run = runner.begin(job.work)
    first_stage = job.steps.steps[0].label.lower()
    run.progress.state.totals[first_stage] = sum(max(piece.size, 0) for shard in job.shards for piece in shard.pieces)
    submission = _Submission(runner, job, run, display)
    try:
        submission.start()
        _watch(submission, runner, run, display)
        # Believe the result and not the job's state: a runner may skip a step and call that done.
        result = read_record(job.work.file(RESULT)) if runner.waits else {}
        if result is None:
            raise DamagedWork("the runner finished without running the job's last step")
        interrupts.hold()
    except BaseException as error:
        interrupts.hold()
        if (result := _stop(submission, runner, job, run, display)) is None:
            raise
        cause = "the job was told to stop" if isinstance(error, KeyboardInterrupt) else describe(error)
        display.warn(f"{cause}, but too late: the new output is in place")
    finally:
        display.close()
    if not runner.waits:
        return submission.facts
    stages = itertools.pairwise([*run.progress.began.items(), ("", time.monotonic())])
    seconds = {stage: round(end - start, 3) for (stage, start), (_, end) in stages}
    try:
        job.work.tidy()
    except StorageError as error:
        display.warn(f"the job is done, but its work files are still there: {error}")
    return result | submission.facts | {"stage_seconds": seconds}


def _watch(submission: _Submission, runner: Runner, run: Run, display: Display) -> None:
    while True:
        has_ended = submission.ended.is_set()
        began = time.monotonic()
        state = run.progress.poll()
        if runner.waits:
            display.update(state)
        if state.failure and (submission.error or state.failure.is_lasting):
            raise state.failure.error()
        if has_ended:
            break
        submission.ended.wait(max(runner.poll_seconds, 4 * (time.monotonic() - began)))
    if isinstance(submission.error, BpeError):
        raise submission.error
    if submission.error:
        raise BpeError(describe(submission.error)) from submission.error


def _stop(submission: _Submission, runner: Runner, job: Job, run: Run, display: Display) -> Json | None:
    """End a job early. If it has begun to publish, wait for it, and return its result if it has one."""
    is_in_time = True
    with contextlib.suppress(StorageError):
        is_in_time = run.progress.stop()
    if is_in_time:
        submission.is_abandoned = True
        if not submission.ended.is_set() and submission.result is not None:
            with contextlib.suppress(Exception):
                runner.cancel(submission.result)
    elif not submission.ended.is_set():
        display.say("The output is being put in place; waiting for that to end.")
    has_ended = not submission.ident or submission.ended.wait(_STOP_SECONDS if is_in_time else None)
    with contextlib.suppress(BpeError):
        if not is_in_time and (outcome := job.steps.steps[-1].outcome(run)):
            return outcome.to_json()
        if runner.is_local and has_ended:  # remote steps may have yet to see that they should stop
            job.work.abandon()
        elif runner.is_local:
            job.work.mark_stopped()
    return None
