"""Put off Ctrl-C and SIGTERM once a result is being put in place, so that "stopped" means "nothing replaced"."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class _Guard(threading.local):
    """Signals reach only the main thread, so in any other this does nothing."""

    def __init__(self) -> None:
        self._handlers: dict[int, Callable[..., Any]] = {}
        self._is_held = False
        self.pending: int | None = None  # a signal that has been put off

    def _handle(self, number: int, frame: Any) -> None:
        if self._is_held:
            self.pending = number
            return
        self._is_held = True  # a second signal must not cut short the answer to the first
        self._handlers[number](number, frame)
        self._is_held = False

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Within this, `hold` works. A signal that was put off arrives when the outermost one ends."""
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
        self._is_held = True

    def release(self) -> None:
        self._is_held, number, self.pending = False, self.pending, None
        if number:
            signal.raise_signal(number)


interrupts = _Guard()
