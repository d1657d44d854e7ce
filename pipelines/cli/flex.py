"""A Flex Template launch: the template's parameters in, and a job at `--template_location` out.

Dataflow passes the parameters mixed with Beam's flags, waits for this process to exit, and only then
runs the job that it finds there.
"""

import argparse
import sys
from collections.abc import Sequence

import pipelines
from bpe.errors import BpeError, InputError
from pipelines.cli import summaries
from pipelines.cli.commands import REJECTED
from pipelines.config import load_options
from pipelines.jobs.corpus import locate
from pipelines.jobs.invocation import work_root
from pipelines.options import WRITING
from pipelines.runners.dataflow import DataflowRunner
from pipelines.terminal import safe


def main(arguments: Sequence[str]) -> int:
    """Returns the exit status. Any but 0 shows in Dataflow as a failed job."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--config", required=True)
    parser.add_argument("--command", choices=WRITING, default="retrain")
    parameters, beam_args = parser.parse_known_args(arguments)
    try:
        return _launch(parameters.command, parameters.config, beam_args)
    except BpeError as error:
        print(safe(f"error: {error}"), file=sys.stderr)
        return error.exit_status


def _launch(command: str, config: str, beam_args: list[str]) -> int:
    if not any(flag.startswith("--template_location") for flag in beam_args):
        raise InputError(f"no --template_location: outside a Flex Template, use bpe {command} --config FILE")
    given = {"runner": "dataflow", "beam_args": beam_args}
    summary = getattr(pipelines, command)(config=config, **given)
    print(safe(summaries.version(summary)))
    if summary.get("status") == "rejected":
        return REJECTED
    if "template" not in summary:
        options = load_options(command, config, given)
        DataflowRunner(options).run_empty_job(work_root(options, locate(summary["output"], options)))
    return 0
