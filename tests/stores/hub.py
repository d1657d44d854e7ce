"""The Hugging Face Hub, as far as its file system reads from it: data sets and models, on one branch."""

import hashlib
import re
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode

from tests.stores.server import LoopbackStore, Reply, Request, ranged

_API = re.compile(r"/api/((?:datasets|models)/[^/]+/[^/]+)(?:/(tree|paths-info|revision)/[^/]+(?:/(.*))?)?")
_FILE = re.compile(r"/((?:datasets/)?[^/]+/[^/]+)/resolve/[^/]+/(.+)")
_COMMIT = "c0ffee" * 6 + "c0de"


def _with_type(path):
    return path if path.startswith("datasets/") else f"models/{path}"


class HubStore(LoopbackStore):
    """As on the Hub, a Parquet file is in large-file storage, and a request for it is sent on to another address."""

    def __init__(self, delay: float = 0.0, port: int = 0, page_size: int = 1000) -> None:
        super().__init__(delay, port)
        self.page_size = page_size
        self.options = {"hf": {"endpoint": self.url, "token": False}}
        self.files: dict[str, bytes] = {}  # by `datasets/owner/name/path` or `models/owner/name/path`
        self._large: dict[str, bytes] = {}  # by their SHA-256

    def put(self, path: str, content: bytes) -> None:
        self.files[_with_type(path.removeprefix("hf://"))] = content

    def error(self, status: int, message: str, code: str = "") -> Reply:
        return Reply.of_json({"error": message}, status, {"X-Error-Code": code} if code else {})

    def slow_down(self, status: int, seconds: int) -> Reply:
        """The Hub gives the wait in a header of its own, and not in Retry-After."""
        return Reply.of_json({"error": "Too many requests"}, status, {"RateLimit": f'"resolvers";r=0;t={seconds}'})

    def classify(self, request: Request) -> tuple[str, str]:
        if file := _FILE.fullmatch(request.path):
            return "read" if request.method == "GET" else "stat", _with_type(f"{file[1]}/{unquote(file[2])}")
        if api := _API.fullmatch(request.path):
            kind = {"tree": "list", "paths-info": "stat"}.get(api[2], "bucket")
            return kind, f"{api[1]}/{unquote(api[3] or '')}".rstrip("/")
        return "read" if request.path.startswith("/large/") else "bucket", request.path

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        if path.startswith("/large/"):
            return ranged(request, self._large[path.removeprefix("/large/")], {"ETag": '"of-the-other-server"'})
        repository = "/".join(path.split("/")[:3])
        if not any(name.startswith(f"{repository}/") for name in self.files):
            return self.error(404, "Repository not found", "RepoNotFound")
        if kind == "bucket":
            return Reply.of_json({"id": repository.partition("/")[2], "sha": _COMMIT})
        if kind == "list":
            return self._tree(path, request)
        if request.method == "POST":
            asked = [f"{path}/{value}" for name, value in parse_qsl(request.body.decode()) if name == "paths"]
            return Reply.of_json([self._describe(name) for name in asked if name in self._below(repository)])
        return self._file(path, request)

    def _below(self, folder: str) -> list[str]:
        """Files and folders, at any depth."""
        names = {name[: cut.start()] for name in self.files for cut in re.finditer("/|$", name)}
        return sorted(name for name in names if name.startswith(f"{folder}/"))

    def _describe(self, path: str) -> dict[str, Any]:
        name = path.split("/", 3)[3]
        if (content := self.files.get(path)) is None:
            return {"type": "directory", "path": name, "size": 0, "oid": _COMMIT}
        described: dict[str, Any] = {"type": "file", "path": name, "size": len(content)}
        if name.endswith(".parquet"):
            self._large[digest := hashlib.sha256(content).hexdigest()] = content
            content = f"oid sha256:{digest}\nsize {len(content)}\n".encode()  # what git holds in its place
            described["lfs"] = {"oid": digest, "size": described["size"], "pointerSize": len(content)}
        return described | {"oid": hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()}

    def _tree(self, folder: str, request: Request) -> Reply:
        if not (names := self._below(folder)):
            return self.error(404, f"{folder} does not exist", "EntryNotFound")
        if request.query.get("recursive", "").lower() != "true":
            names = [name for name in names if name.rpartition("/")[0] == folder]
        end = int(request.query.get("cursor", 0)) + self.page_size
        following = f"{self.url}{request.path}?{urlencode(request.query | {'cursor': end})}"
        headers = {"Link": f'<{following}>; rel="next"'} if end < len(names) else {}
        return Reply.of_json([self._describe(name) for name in names[end - self.page_size : end]], 200, headers)

    def _file(self, path: str, request: Request) -> Reply:
        if path not in self.files:
            return self.error(404, "Entry not found", "EntryNotFound")
        described = self._describe(path)
        if large := described.get("lfs"):
            where = f"{self.url}/large/{large['oid']}"
            linked = {"X-Linked-Etag": f'"{large["oid"]}"', "X-Linked-Size": str(large["size"])}
            return Reply(302, b"", {"Location": where, "X-Repo-Commit": _COMMIT, **linked})
        return ranged(request, self.files[path], {"ETag": f'"{described["oid"]}"', "X-Repo-Commit": _COMMIT})
