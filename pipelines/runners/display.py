"""Progress on standard error: bars on a terminal or in a notebook, and a plain line now and then in a log."""

import sys
import time

from pipelines import units
from pipelines.runners.bars import Bar, Bars, NotebookBars, new_bars
from pipelines.terminal import safe
from pipelines.work.progress import State

LOG_SECONDS = 10.0
_LABELS = {
    "count": "Counting",
    "encode": "Encoding",
    "sum": "Summing",
    "measure": "Measuring",
    "sample": "Sampling",
    "verify": "Verifying",
    "publish": "Copying",
    "load": "Loading",
    "merge": "Merging",
}


class Display:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._began: dict[str, tuple[float, int]] = {}  # by stage: when it was first seen, and how far it was
        self._closed: set[str] = set()
        self._warned: set[str] = set()
        self._logged = time.monotonic()
        self._bars: Bars | NotebookBars | None = None

    def say(self, text: str) -> None:
        if not self._quiet:
            self._print(text)

    def note(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.say(f"note: {text}")

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._print(f"warning: {text}")

    def _print(self, text: str) -> None:
        if self._bars:
            self._bars.print(safe(text))
        else:
            print(safe(text), file=sys.stderr, flush=True)

    def update(self, state: State) -> None:
        for note in list(state.notes):
            self.warn(note)
        if self._quiet:
            return
        for stage, total in list(state.totals.items()):
            if stage not in self._closed:
                self._show(stage, min(state.done[stage], total), total)

    def _show(self, stage: str, done: int, total: int) -> None:
        is_new = stage not in self._began
        now = time.monotonic()
        if is_new or not done:
            self._began[stage] = now, done
        began, done_then = self._began[stage]
        rate = (done - done_then) / max(now - began, 1e-3)
        kind = stage.split()[0]
        label = _LABELS[kind] + (" phrases" if stage.endswith(" phrases") else "")
        is_size = kind in ("count", "encode", "sum")
        amount = units.size if is_size else "{:,.0f}".format
        detail = f"{amount(done)} of {amount(total)}" + ("" if is_size else " merges" if kind == "merge" else " parts")
        detail += f", {amount(rate)}/s" if rate else ""
        detail += f", {units.duration((total - done) / rate)} left" if rate and done < total else ""
        if done == total:
            self._closed.add(stage)
        self._draw(
            stage, Bar(label, done, total, detail), kind in ("count", "encode", "merge") and (is_new or done == total)
        )

    def count(self, label: str, done: int, what: str) -> None:
        """The progress of something whose end is not known."""
        if not self._quiet:
            self._draw(label, Bar(label, done, None, units.counted(done, what)), is_due=False)

    def _draw(self, stage: str, bar: Bar, is_due: bool) -> None:
        """A log gets a line if one `is_due`, or has had none for a while."""
        self._bars = self._bars or new_bars()
        now = time.monotonic()
        if self._bars:
            self._bars.draw(stage, bar)
        elif is_due or now - self._logged >= LOG_SECONDS:
            self._logged = now
            share = "" if bar.total is None else f"{bar.done / max(bar.total, 1):.0%}, "
            self._print(f"{bar.label}: {share}{bar.detail}")

    def close(self) -> None:
        if self._bars:
            self._bars.close()
        self._bars = None
        self._began = {}
        self._closed = set()
