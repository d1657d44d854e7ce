"""A web server."""

import gzip
import hashlib

from tests.stores.server import LoopbackStore, Reply, Request, ranged


class WebStore(LoopbackStore):
    """A file may be stored with an encoding. With `compresses`, any other is packed for a client that accepts that."""

    def __init__(self, compresses: bool = False) -> None:
        super().__init__()
        self._compresses = compresses
        self._files: dict[str, tuple[bytes, str | None]] = {}

    def put(self, path: str, content: bytes, encoding: str | None = None) -> None:
        self._files[path] = content, encoding

    def error(self, status: int, message: str) -> Reply:
        return Reply(status, message.encode())

    def classify(self, request: Request) -> tuple[str, str]:
        return "read" if request.method == "GET" else "stat", request.path[1:]

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        if path not in self._files:
            return self.error(404, "Not found")
        content, encoding = self._files[path]
        if self._compresses and not encoding and "gzip" in request.headers.get("accept-encoding", ""):
            content, encoding = gzip.compress(content, mtime=0), "gzip"
        headers = {"ETag": f'"{hashlib.md5(content).hexdigest()}"'}
        return ranged(request, content, headers | ({"Content-Encoding": encoding} if encoding else {}))
