"""A Flex Template launch: the template's parameters in, and a job at `--template_location` out.

Dataflow passes the parameters mixed with Beam's flags, waits for this process to exit, and only then
runs the job that it finds there.
"""

import argparse
import contextlib
import re
import sys
import threading
from collections.abc import Iterator, Sequence

from bpe.errors import BpeError, InputError
from pipelines.cli import summaries
from pipelines.cli.commands import REJECTED, run_job
from pipelines.runners.dataflow import DataflowRunner
from pipelines.spec.commands import COMMANDS, CorpusJobOptions
from pipelines.spec.config import load_options
from pipelines.spec.messages import with_flags
from pipelines.spec.resolver import output_spec, running_spec
from pipelines.terminal import safe

SLOW_SECONDS = 300.0
_SLOW = (
    "this launch has taken 5 minutes. Dataflow allows 12, the pull of the image included, and then reports "
    '"Timeout in polling result file". The time goes to listing the corpus and opening its large files: '
    "give the launch a larger launcherMachineType, and keep the corpus in the job's region"
)
_DEFAULT_BUCKET = re.compile(r"gs://dataflow-staging-[-a-z0-9]+-\d+(?=/|$)")


def main(arguments: Sequence[str]) -> int:
    """Launch the job, and return the exit status. Any status but 0 shows in Dataflow as a failed job."""
    commands = [name for name, options in COMMANDS.items() if issubclass(options, CorpusJobOptions)]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--command", choices=commands, default="retrain")
    parameters, beam_args = parser.parse_known_args(arguments)
    if bucket := next(filter(None, map(_DEFAULT_BUCKET.search, beam_args)), None):
        _warn(
            f"this launch stages its files in Dataflow's default bucket, {bucket[0]}, which the job's account may "
            "not be allowed to write; give it a stagingLocation and a tempLocation"
        )
    try:
        with _warning_if_slow():
            return _launch(parameters.command, parameters.config, beam_args)
    except BpeError as error:
        print(safe(f"error: {with_flags(str(error))}"), file=sys.stderr)
        return error.exit_status


def _warn(text: str) -> None:
    print(safe(f"warning: {text}"), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _warning_if_slow() -> Iterator[None]:
    """Dataflow ends a slow launch without saying why, so the reason goes into the log before that."""
    timer = threading.Timer(SLOW_SECONDS, _warn, [_SLOW])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _launch(command: str, config: str, beam_args: list[str]) -> int:
    if not any(flag.startswith("--template_location") for flag in beam_args):
        raise InputError(f"no --template_location: outside a Flex Template, use bpe {command} --config FILE")
    options = load_options(COMMANDS[command], config, {"runner": "dataflow", "beam_args": beam_args})
    assert isinstance(options, CorpusJobOptions)
    summary = run_job(options)
    print(safe((summaries.tokenized if command == "tokenize" else summaries.version)(summary)))
    if summary.get("status") == "rejected":
        return REJECTED
    if "template" not in summary:
        DataflowRunner(running_spec(options)).run_empty_job(output_spec(options).work_root)
    return 0
