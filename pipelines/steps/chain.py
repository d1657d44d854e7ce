"""Steps, and chains of them: `CountWords(...) | sum_words(...) | ...`.

A step turns messages into messages. It may run twice, even at once. Messages that cross a shuffle are small
descriptors, and the tables themselves travel as files. Steps with no shuffle between them run as one.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from bpe import machine
from pipelines.work.folder import WorkFolder
from pipelines.work.progress import Progress, Renamed

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)
C = TypeVar("C")


class Run(NamedTuple):
    """What every step knows of the run."""

    work: WorkFolder
    progress: Progress
    threads: int | None = None  # set if all steps run in the launcher's process
    pool: Executor | None = None  # where a step may offer work to threads that have nothing else to do

    @property
    def cores(self) -> int:
        return min(self.threads or machine.cores(), machine.cores())


class Steps(abc.ABC, Generic[A, B]):
    """One step or several, from messages of one type to messages of another."""

    @property
    @abc.abstractmethod
    def steps(self) -> Sequence[Step[Any, Any]]: ...

    def __or__(self, other: Steps[B, C]) -> Steps[A, C]:
        return _Chain((*self.steps, *other.steps))


@dataclass(frozen=True)
class _Chain(Steps[A, B]):
    links: Sequence[Step[Any, Any]]

    @property
    def steps(self) -> Sequence[Step[Any, Any]]:
        return self.links


def chained(steps: Sequence[Step[Any, Any]]) -> Steps[Any, Any]:
    return _Chain(steps)


class Step(Steps[A, B]):
    label = ""  # in Beam's graph; steps that run as one go by the first that has a label
    shuffled = False  # whether a shuffle comes before it, which gives it all messages with one key
    spreads = False  # whether each of its messages gets a key of its own, and not all the same
    needs_memory = False

    @property
    def steps(self) -> Sequence[Step[Any, Any]]:
        return (self,)

    @abc.abstractmethod
    def __call__(self, messages: Iterable[A], run: Run) -> Iterable[B]: ...

    def outcome(self, run: Run) -> B | None:
        """Its one message, if an earlier attempt in this run has done its work for good."""
        return None

    def counters(self, messages: Sequence[Any]) -> dict[str, int]:
        """What its messages add to Beam's counters."""
        return {}


class _Again(Step[Any, Any]):
    def __init__(self, step: Step[Any, Any], what: str) -> None:
        self._step = step
        self._what = what
        self.label = step.label and f"{step.label} {what}"
        self.shuffled = step.shuffled
        self.spreads = step.spreads
        self.needs_memory = step.needs_memory

    def __call__(self, messages: Iterable[Any], run: Run) -> Iterable[Any]:
        return self._step(messages, run._replace(progress=Renamed(run.progress, self._what)))


def again(steps: Steps[A, B], what: str) -> Steps[A, B]:
    """Steps that a job has had before, under other names in the graph and in its progress."""
    return _Chain([_Again(step, what) for step in steps.steps])
