"""Cloud Storage's JSON API, as far as gcsfs and Beam's client use it."""

from __future__ import annotations

import base64
import bisect
import gzip
import hashlib
import itertools
import json
import re
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tests.stores.server import LoopbackStore, Reply, Request, Slice, ranged

_URL = re.compile(r"(?:/download|/upload)?/storage/v1/b(?:/([^/]+))?(/o)?(?:/([^/]+))?(?:/\w+To/b/([^/]+)/o/(.+))?")
_WEEK = 7 * 24 * 3600


class Blob(NamedTuple):
    content: bytes | Slice
    generation: int
    encoding: str | None = None

    def data(self) -> bytes:
        return self.content.file.read_bytes() if isinstance(self.content, Slice) else self.content


class GcsStore(LoopbackStore):
    """Besides the kinds of request, `deny` takes `overwrite`. Whoever may not `delete` may not do that either."""

    def __init__(self, delay: float = 0.0, port: int = 0, page_size: int = 1000, write_seconds: float = 1.0) -> None:
        super().__init__(delay, port)
        self.page_size = page_size
        self.write_seconds = write_seconds  # an object that is written again any sooner answers 429
        self.options = {"gs": {"endpoint_url": self.url, "token": "anon", "project": "test"}}
        self.blobs: dict[str, Blob] = {}  # by `bucket/name`
        self._paths: list[str] = []  # the same, in order
        self._buckets: dict[str, int] = {}  # for how many seconds each keeps deleted objects
        self._written: dict[str, float] = {}
        self._uploads: dict[str, tuple[Request, dict[str, Any], bytearray]] = {}
        self._generations = itertools.count(time.time_ns() // 1000)

    def make_bucket(self, name: str, soft_delete: bool = False) -> str:
        self._buckets[name] = _WEEK if soft_delete else 0
        return f"gs://{name}"

    def put(self, path: str, content: bytes | Slice, encoding: str | None = None) -> None:
        """Store an object, and make its bucket, without a request."""
        self._store(path.removeprefix("gs://"), Blob(content, next(self._generations), encoding))

    def mount(self, path: str, folder: Path) -> None:
        """Serve the files that are in a folder now. A file's generation is the time of its last change."""
        for file in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
            stat, name = file.stat(), file.relative_to(folder).as_posix()
            self._store(f"{path.removeprefix('gs://')}/{name}", Blob(Slice(file, 0, stat.st_size), stat.st_mtime_ns))

    def _store(self, path: str, blob: Blob) -> None:
        with self._lock:
            self._buckets.setdefault(path.partition("/")[0], 0)
            if path not in self.blobs:
                bisect.insort(self._paths, path)
            self.blobs[path] = blob

    def error(self, status: int, message: str) -> Reply:
        return Reply.of_json({"error": {"code": status, "message": message, "errors": [{"message": message}]}}, status)

    def classify(self, request: Request) -> tuple[str, str]:
        if request.path.startswith("/batch/"):
            return "batch", ""
        if not (url := _URL.fullmatch(request.path)):
            return "bucket", request.path
        bucket, objects, name, to_bucket, to_name = (unquote(part or "") for part in url.groups())
        if request.path.startswith("/upload/"):
            return "write", f"{bucket}/{self._upload_of(request)[1]['name']}"
        if not objects:
            return "bucket", bucket
        if to_name:
            return "copy", f"{to_bucket}/{to_name}"
        if not name:
            return "list", f"{bucket}/{request.query.get('prefix', '')}"
        kind = "delete" if request.method == "DELETE" else "read" if request.query.get("alt") == "media" else "stat"
        return kind, f"{bucket}/{name}"

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        if kind == "bucket" and request.method == "POST":
            self.make_bucket(path := json.loads(request.body)["name"])
        if kind != "batch" and path.partition("/")[0] not in self._buckets:
            return self.error(404, "The specified bucket does not exist.")
        with self._lock:
            return getattr(self, f"_{kind}")(path, request)

    def _bucket(self, name: str, request: Request) -> Reply:
        policy = {"retentionDurationSeconds": str(self._buckets[name])}
        return Reply.of_json({"kind": "storage#bucket", "name": name, "softDeletePolicy": policy})

    def _resource(self, path: str) -> dict[str, Any]:
        blob, (bucket, _, name) = self.blobs[path], path.partition("/")
        resource = {
            "kind": "storage#object",
            "bucket": bucket,
            "name": name,
            "size": str(Reply(body=blob.content).size),
        }
        resource |= {"generation": str(blob.generation), "metageneration": "1", "updated": "2026-01-01T00:00:00.000Z"}
        return resource | ({"contentEncoding": blob.encoding} if blob.encoding else {})

    def _failed_condition(self, path: str, request: Request) -> Reply | None:
        generation = str(self.blobs[path].generation if path in self.blobs else 0)
        if request.query.get("ifGenerationMatch", generation) != generation:
            return self.error(412, "At least one of the pre-conditions you specified did not hold.")
        return None

    def _unavailable(self, path: str, request: Request) -> Reply | None:
        blob = self.blobs.get(path)
        if not blob or int(request.query.get("generation", blob.generation)) != blob.generation:
            return self.error(404, f"No such object: {path}")
        return self._failed_condition(path, request)

    def _stat(self, path: str, request: Request) -> Reply:
        return self._unavailable(path, request) or Reply.of_json(self._resource(path))

    def _read(self, path: str, request: Request) -> Reply:
        if refusal := self._unavailable(path, request):
            return refusal
        blob = self.blobs[path]
        headers = {"x-goog-generation": str(blob.generation)}
        if blob.encoding == "gzip" and "gzip" not in request.headers.get("accept-encoding", ""):
            return Reply(200, gzip.decompress(blob.data()), headers)  # transcoded: whole, whatever the range
        return ranged(request, blob.content, headers | ({"Content-Encoding": blob.encoding} if blob.encoding else {}))

    def _list(self, prefix: str, request: Request) -> Reply:
        query, bucket = request.query, prefix.partition("/")[0]
        room, delimiter = min(int(query.get("maxResults", 1000)), self.page_size), query.get("delimiter")
        page: dict[str, Any] = {"items": [], "prefixes": []}
        at = bisect.bisect_left(self._paths, bytes.fromhex(query.get("pageToken", "")).decode() or prefix)
        while at < len(self._paths) and (path := self._paths[at]).startswith(prefix):
            if not room:
                page["nextPageToken"] = path.encode().hex()
                break
            room -= 1
            if delimiter and (end := path.find(delimiter, len(prefix))) >= 0:
                page["prefixes"].append(path[len(bucket) + 1 : end + 1])
                at = bisect.bisect_left(self._paths, path[: end + 1] + "\U0010ffff")
            else:
                page["items"].append(self._resource(path))
                at += 1
        return Reply.of_json({"kind": "storage#objects"} | {key: value for key, value in page.items() if value})

    def _upload_of(self, request: Request) -> tuple[Request, dict[str, Any], bytes | bytearray]:
        """The request that began an upload, the object's metadata, and its content so far."""
        query = request.query
        if "upload_id" in query:
            return self._uploads[query["upload_id"]]
        if query["uploadType"] == "resumable":
            return request, query | json.loads(request.body or b"{}"), bytearray()
        if query["uploadType"] == "media":
            return request, query, request.body
        boundary = request.headers["content-type"].partition("boundary=")[2].strip('"').encode()
        newline = b"\r\n" if request.body.startswith(b"--" + boundary + b"\r") else b"\n"
        parts = (part.partition(newline * 2)[2] for part in request.body.split(newline + b"--" + boundary)[:2])
        metadata, content = parts
        return request, json.loads(metadata), content

    def _write(self, path: str, request: Request) -> Reply:
        first, metadata, content = self._upload_of(request)
        if isinstance(content, bytearray) and first is request:
            self._uploads[upload := str(next(self._generations))] = first, metadata, content
            return Reply(headers={"Location": f"{self.url}{request.path}?uploadType=resumable&upload_id={upload}"})
        if isinstance(content, bytearray):
            content += request.body
            if request.headers.get("content-range", "").rpartition("/")[2] != str(len(content)):
                return Reply(308, headers={"Range": f"bytes=0-{len(content) - 1}"})
        blob = Blob(bytes(content), next(self._generations), metadata.get("contentEncoding"))
        if refusal := self._commit(path, blob, first):
            return refusal
        return Reply.of_json(self._resource(path) | _checksums(blob.data()))

    def _commit(self, path: str, blob: Blob, request: Request) -> Reply | None:
        if refusal := self._failed_condition(path, request):
            return refusal
        if path in self.blobs and (self.is_denied("overwrite", path) or self.is_denied("delete", path)):
            return self.error(403, "The caller does not have storage.objects.delete access to the object")
        if path in self._written and time.monotonic() - self._written[path] < self.write_seconds:
            return self.error(429, f"The object {path} exceeded the rate limit for object mutation operations")
        self._written[path] = time.monotonic()
        self._store(path, blob)
        return None

    def _copy(self, path: str, request: Request) -> Reply:
        source = unquote(re.sub(r"/storage/v1/b/([^/]+)/o/([^/]+)/.*", r"\1/\2", request.path))
        if source not in self.blobs:
            return self.error(404, f"No such object: {source}")
        refusal = self._commit(path, self.blobs[source]._replace(generation=next(self._generations)), request)
        return refusal or Reply.of_json({"done": True, "resource": self._resource(path)})

    def _delete(self, path: str, request: Request) -> Reply:
        if refusal := self._unavailable(path, request):
            return refusal
        del self.blobs[path], self._paths[bisect.bisect_left(self._paths, path)]
        self._written.pop(path, None)
        return Reply(204)

    def _batch(self, _: str, request: Request) -> Reply:
        targets = re.findall(r"^DELETE (\S+) HTTP", request.body.decode(), re.M)
        if len(targets) > 100:
            return self.error(400, "A batch may hold at most 100 calls")
        body = b""
        for number, target in enumerate(targets, 1):
            inner = Request("DELETE", target, {}, b"")
            kind, path = self.classify(inner)
            reply = self._refusal(kind, path) or self.answer(kind, path, inner)
            assert isinstance(reply.body, bytes)
            head = f"--batch_0\r\nContent-Type: application/http\r\nContent-ID: <response-{number}>\r\n\r\n"
            body += f"{head}HTTP/1.1 {reply.status} \r\n\r\n".encode() + reply.body + b"\r\n"
        return Reply(200, body + b"--batch_0--\r\n", {"Content-Type": "multipart/mixed; boundary=batch_0"})


def _checksums(data: bytes) -> dict[str, str]:
    """Google's client compares these with its own after an upload."""
    import google_crc32c  # comes with gcsfs

    digests = {"md5Hash": hashlib.md5(data).digest(), "crc32c": google_crc32c.Checksum(data).digest()}
    return {name: base64.b64encode(digest).decode() for name, digest in digests.items()}
