"""Defer Ctrl-C and SIGTERM while a result is being published, so that a stopped job has replaced nothing."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _Guard(threading.local):
    """Defers signals between `hold` and `release`. In any thread but the main one, it does nothing."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._is_held = False
        self.pending: int | None = None  # a signal that has been deferred

    def _handle(self, number: int, frame: Any) -> None:
        if self._is_held:
            self.pending = number
            return
        self._is_held = True  # a second signal must not interrupt the handling of the first
        self._handlers[number](number, frame)
        self._is_held = False

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Install the handlers that `hold` needs. A deferred signal is delivered when the outermost block ends."""
        if self._handlers or threading.current_thread() is not threading.main_thread():
            yield
            return
        self._is_held = False
        self.pending = None
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                self._handlers[number] = handler
                signal.signal(number, self._handle)
        try:
            yield
        finally:
            while self._handlers:
                signal.signal(*self._handlers.popitem())
        self.release()

    def hold(self) -> None:
        """Defer signals from now on."""
        self._is_held = True

    def release(self) -> None:
        """Stop deferring signals, and deliver the signal that was deferred, if any."""
        number = self.pending
        self._is_held = False
        self.pending = None
        if number:
            signal.raise_signal(number)


interrupts = _Guard()
