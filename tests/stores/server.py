"""What the stores share: a threaded server on loopback, with a delay, refusals and a log."""

from __future__ import annotations

import contextlib
import json
import re
import socketserver
import threading
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl


class Request(NamedTuple):
    method: str
    target: str  # the path and the query, as they were sent
    headers: dict[str, str]  # by their names in lower case
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


class Slice(NamedTuple):
    """Part of a file on the disk, which the kernel sends by itself."""

    file: Path
    start: int
    size: int


class Reply(NamedTuple):
    status: int = 200
    body: bytes | Slice = b""
    headers: dict[str, str] = {}  # noqa: RUF012

    @classmethod
    def of_json(cls, content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
        return cls(status, json.dumps(content).encode(), {"Content-Type": "application/json", **(headers or {})})

    @property
    def size(self) -> int:
        return self.body.size if isinstance(self.body, Slice) else len(self.body)


class Logged(NamedTuple):
    kind: str
    path: str  # with its bucket; for a listing, the prefix
    status: int
    sent: int  # bytes


def ranged(request: Request, content: bytes | Slice, headers: dict[str, str]) -> Reply:
    """The content, or the range of it that the request asks for."""
    size = Reply(body=content).size
    if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))):
        return Reply(200, content, headers)
    if wanted[1]:
        start, end = int(wanted[1]), min(size, int(wanted[2] or size) + 1)
    else:
        start, end = max(0, size - int(wanted[2])), size
    if start >= size:
        return Reply(416, b"", {"Content-Range": f"bytes */{size}"})
    part = Slice(content.file, start, end - start) if isinstance(content, Slice) else content[start:end]
    return Reply(206, part, headers | {"Content-Range": f"bytes {start}-{end - 1}/{size}"})


class LoopbackStore(socketserver.ThreadingTCPServer):
    """Serves within a `with` block. A subclass tells the kinds of request apart, and answers them."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, delay: float = 0.0, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.delay = delay  # in seconds, before each answer
        self.log: list[Logged] = []
        self.before: Callable[[str, str], object] = lambda kind, path: None  # for a test to step in
        self.most_at_once = 0
        self._at_once = 0
        self._denied: list[tuple[str, str]] = []
        self._throttled: list[tuple[tuple[str, ...], int, int]] = []
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def deny(self, *kinds: str, under: str = "") -> None:
        """Answer 403 to these kinds of request, for paths that begin with `under`."""
        self._denied += [(kind, under) for kind in kinds]

    def throttle(self, requests: int, seconds: int, kinds: tuple[str, ...] = (), status: int = 429) -> None:
        """Tell the next few requests, of any kind or of these, to come back after so many seconds."""
        self._throttled += [(kinds, seconds, status)] * requests

    def reset(self) -> None:
        """Empty the log, and refuse nothing."""
        self.log, self._denied, self._throttled, self.most_at_once = [], [], [], 0
        self.before = lambda kind, path: None

    def counts(self, status: int | None = None) -> Counter[str]:
        """Requests by kind: all of them, or those that got this status."""
        return Counter(entry.kind for entry in self.log if status in (None, entry.status))

    def bytes_sent(self) -> int:
        return sum(entry.sent for entry in self.log)

    def is_denied(self, kind: str, path: str) -> bool:
        return any(kind == denied and path.startswith(under) for denied, under in self._denied)

    def classify(self, request: Request) -> tuple[str, str]:
        """A request's kind, and the path that it is about."""
        raise NotImplementedError

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        raise NotImplementedError

    def error(self, status: int, message: str) -> Reply:
        """A refusal, as the service words it."""
        raise NotImplementedError

    def slow_down(self, status: int, seconds: int) -> Reply:
        reply = self.error(status, "Too many requests")
        return reply._replace(headers=reply.headers | {"Retry-After": str(seconds)})

    def _refusal(self, kind: str, path: str) -> Reply | None:
        with self._lock:
            for throttle in self._throttled:
                kinds, seconds, status = throttle
                if not kinds or kind in kinds:
                    self._throttled.remove(throttle)
                    return self.slow_down(status, seconds)
        return self.error(403, f"The caller has no permission to {kind}") if self.is_denied(kind, path) else None

    def respond(self, request: Request) -> Reply:
        if request.path == "/_log":  # for whoever started the store in another process
            if request.method == "DELETE":
                self.reset()
            return Reply.of_json({"counts": self.counts(), "bytes_sent": self.bytes_sent()})
        kind, path = self.classify(request)
        with self._lock:
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            if self.delay:
                time.sleep(self.delay)
            self.before(kind, path)
            reply = self._refusal(kind, path) or self.answer(kind, path, request)
        finally:
            with self._lock:
                self._at_once -= 1
        self.log.append(Logged(kind, path, reply.status, reply.size))
        return reply


class _Connection(socketserver.StreamRequestHandler):
    """HTTP/1.1 with keep-alive. `http.server` would spend several times as long on each request's headers."""

    server: LoopbackStore
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            while request := self._receive():
                self._send(request, self.server.respond(request))
                if request.headers.get("connection") == "close":
                    break

    def _receive(self) -> Request | None:
        if not (first := self.rfile.readline().decode().split()):
            return None
        headers = {}
        while line := self.rfile.readline().decode().strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        if headers.pop("expect", None):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        size = int(headers.get("content-length", 0))
        body = self.rfile.read(size)
        return Request(first[0], first[1], headers, body) if len(body) == size else None

    def _send(self, request: Request, reply: Reply) -> None:
        headers = {"Content-Length": reply.size} | reply.headers
        lines = [f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode())
        if request.method == "HEAD" or not reply.size:
            return
        if isinstance(reply.body, Slice):
            with reply.body.file.open("rb") as file:
                self.connection.sendfile(file, reply.body.start, reply.body.size)
        else:
            self.wfile.write(reply.body)
