"""Forks a job for each line of input, which dies by SIGKILL just before its Nth change to storage."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from tests.support import server, write


@contextlib.contextmanager
def killing():
    """Yield `run(job, point, **options)`, which returns whether the job was killed.

    A point is a number of changes, or a part of a path, or both: then only changes to such paths are counted.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None, "text": True}
    with server([sys.executable, "-m", __name__], **pipes) as killer:

        def run(job, point, **options):
            print(json.dumps([job, point, options], default=str), file=killer.stdin, flush=True)
            status = int(killer.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return status != 0

        yield run


def _die_at(point):
    from bpe.storage import Location

    if not isinstance(point, list):
        point = [point, ""] if isinstance(point, int) else [0, point]
    number, place = point
    changes = itertools.count()
    in_turn = threading.RLock()

    def deadly(method):
        def call(self, *arguments):
            with in_turn:
                if place in self.path and next(changes) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return method(self, *arguments)

        return call

    for name in ("write", "create", "replace", "copy_from", "move_from", "remove"):
        setattr(Location, name, deadly(getattr(Location, name)))


def run_job(job, **options):
    """Call a function of `pipelines`; or for the job "save", load a tokenizer and save it."""
    import pipelines
    from bpe import Tokenizer

    if job == "save":
        return Tokenizer.load(options.pop("model")).save(options.pop("output"), **options)
    return getattr(pipelines, job)(**options)


def _serve():
    import gcsfs  # noqa: F401 (so that each fork need not import it)

    import pipelines

    with tempfile.TemporaryDirectory() as folder:  # load the kernels and modules once, ahead of the forks
        pipelines.retrain(write(Path(folder, "a.jsonl"), '{"text": "aaaa"}'), output=Path(folder, "out"), quiet=True)
    for line in sys.stdin:
        job, point, options = json.loads(line)
        if (child := os.fork()) == 0:
            _die_at(point)
            run_job(job, **options)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
