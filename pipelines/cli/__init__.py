"""The `bpe` command. Each subcommand imports what it needs only when it runs."""

import os
import signal
import sys
import traceback
from typing import NoReturn

import click

from bpe.errors import BpeError
from pipelines.cli.commands import bpe
from pipelines.cli.startup import tune_process
from pipelines.interrupts import interrupts
from pipelines.spec.messages import with_flags
from pipelines.terminal import safe


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is a Ctrl-C
    tune_process()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with interrupts.guarded():  # to the very end: a signal that comes too late must not change the status
        status = _run()
        if interrupts.pending and not status:
            print("warning: told to stop, but too late: the work is done", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            status = status or 1
        sys.stderr.flush()
        os._exit(status)  # without waiting for threads that an interrupted job may have left


def _say(text: str, error: BaseException | None) -> None:
    """Print why the command ended, with any notes that were added to the error."""
    print(safe("\n".join([text, *getattr(error, "__notes__", ())])), file=sys.stderr)


def _run() -> int:
    """Run the command, and return its exit status."""
    try:
        return bpe.main(prog_name="bpe", standalone_mode=False, windows_expand_args=False) or 0
    except click.ClickException as error:
        error.show()
        return 2
    except (click.Abort, KeyboardInterrupt) as stop:
        _say("Stopped.", stop.__cause__ or stop)
        return 130
    except SystemExit as exit:  # click's answer to a closed pipe
        return exit.code if isinstance(exit.code, int) else 1
    except (BpeError, OSError, MemoryError) as error:
        _say(f"error: {with_flags(str(error)) or 'out of memory'}", error)
        if os.environ.get("BPE_TRACEBACK"):
            print(safe(traceback.format_exc()), file=sys.stderr)
        return getattr(error, "exit_status", 1)
    except Exception:
        print(safe(traceback.format_exc()), file=sys.stderr)
        return 1
