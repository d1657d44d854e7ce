"""Work on each part of a word table, which may be far too large for the coordinator to do itself."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from bpe.errors import BpeError
from pipelines.steps.chain import Run, Step, Steps

A = TypeVar("A")
B = TypeVar("B")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Spread(abc.ABC, Generic[A, Task, Result, B]):
    """From one message to another, by way of tasks that do not depend on each other."""

    label = ""  # in Beam's graph
    stage = ""  # for progress
    threads = 0  # for the tasks, if they mostly wait; else there is one for each core

    @abc.abstractmethod
    def tasks(self, message: A, run: Run) -> Sequence[Task]: ...

    @abc.abstractmethod
    def do(self, task: Task, run: Run) -> Result: ...

    @abc.abstractmethod
    def finish(self, message: A, results: list[Result], run: Run) -> B: ...

    def steps(self, on_workers: bool) -> Steps[A, B]:
        """The same three steps either way. Between two shuffles, the tasks go to the workers."""
        return _Deal(self, on_workers) | _Do(self, on_workers) | _Finish(self, on_workers)


class _Numbered(NamedTuple):
    number: int  # of a task or its result; for the message that travels beside them, -1
    content: Any


@dataclass(frozen=True)
class _Deal(Step[Any, _Numbered]):
    spread: Spread[Any, Any, Any, Any]
    spreads: bool

    def __call__(self, messages: Iterable[Any], run: Run) -> Iterator[_Numbered]:
        (message,) = messages
        if tasks := self.spread.tasks(message, run):
            run.progress.expect(self.spread.stage, len(tasks))
        yield from (_Numbered(number, task) for number, task in enumerate(tasks))
        yield _Numbered(-1, (len(tasks), message))


class _Do(Step[_Numbered, _Numbered]):
    def __init__(self, spread: Spread[Any, Any, Any, Any], shuffled: bool) -> None:
        self._spread = spread
        self.shuffled = shuffled
        self.label = spread.label

    def __call__(self, messages: Iterable[_Numbered], run: Run) -> Iterator[_Numbered]:
        def do(task: _Numbered) -> _Numbered:
            if task.number < 0:
                return task
            result = self._spread.do(task.content, run)
            run.progress.advance(self._spread.stage, 1)
            return _Numbered(task.number, result)

        with ThreadPoolExecutor(self._spread.threads or run.cores) as pool:
            yield from pool.map(do, messages)


class _Finish(Step[_Numbered, Any]):
    def __init__(self, spread: Spread[Any, Any, Any, Any], shuffled: bool) -> None:
        self._spread = spread
        self.shuffled = shuffled
        self.label = f"After {spread.label.lower()}"

    def __call__(self, messages: Iterable[_Numbered], run: Run) -> Iterator[Any]:
        first, *results = sorted(messages, key=lambda message: message.number)
        if first.number != -1 or [result.number for result in results] != list(range(first.content[0])):
            raise BpeError(f"the runner lost or repeated a result of the step {self._spread.label!r}")
        yield self._spread.finish(first.content[1], [result.content for result in results], run)
