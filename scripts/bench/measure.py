"""Time whole processes. Linux only, since memory is read from /proc."""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Command = Sequence[object]


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str
    all_seconds: tuple[float, ...] = ()

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.output)

    def cells(self) -> list[str]:
        spread = (
            f"{min(self.all_seconds):.1f} to {max(self.all_seconds):.1f}" if len(self.all_seconds) > 1 else "one run"
        )
        return [f"{self.seconds:.1f}", spread, f"{self.peak_bytes / 1e9:.2f}"]


def _peaks(pid: int) -> Iterator[tuple[int, int]]:
    """The highest resident memory so far of a process and of each of its descendants."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            yield pid, int(found[1]) * 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from _peaks(int(child))


def warm_page_cache(command: Command) -> None:
    """Read the input first, so that no trainer pays for the disk and the next finds it in memory."""
    folders = [argument for argument in command if isinstance(argument, Path) and argument.is_dir()]
    for file in (file for folder in folders for file in folder.glob("**/*-*.*")):
        file.read_bytes()


def run(command: Command, environment: Mapping[str, str] | None = None) -> Measurement:
    warm_page_cache(command)
    peaks: dict[int, int] = {}
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.1):
            peaks.update(_peaks(process.pid))

    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        with subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=environment) as process:
            threading.Thread(target=watch).start()
            try:
                process.wait()
            finally:
                ended.set()
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{err.read()[-2000:]}")
        return Measurement(seconds, sum(peaks.values()), out.read())


def in_turn(commands: Mapping[str, Command], rounds: Callable[[str], int]) -> dict[str, Measurement]:
    """Each command's median run. They take turns, so that a slow spell of the machine hits all alike."""
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for number in range(max(map(rounds, commands))):
        for name, command in commands.items():
            if number < rounds(name):
                runs[name].append(run(command))
                print(f"  {name}: {runs[name][-1].seconds:.1f} s", file=sys.stderr, flush=True)
    return {
        name: statistics.median_high(found)._replace(
            peak_bytes=max(one.peak_bytes for one in found), all_seconds=tuple(one.seconds for one in found)
        )
        for name, found in runs.items()
    }


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    print(f"\n## {title}\n\n" + "\n".join(lines), flush=True)
