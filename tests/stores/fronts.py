"""The delay, the refusals and the log, in front of an emulator that has none of them."""

import contextlib
import http.client
import re
from urllib.parse import unquote

from tests.stores.server import LoopbackStore, Reply, Request

_OF_ONE_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length")
_KINDS = {"GET": "read", "HEAD": "stat", "DELETE": "delete"}


class _Front(LoopbackStore):
    def __init__(self, emulator_port: int, delay: float = 0.0) -> None:
        super().__init__(delay)
        self._emulator_port = emulator_port

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._emulator_port)) as connection:
            connection.request(request.method, request.target, request.body or None, request.headers)
            answer = connection.getresponse()
            headers = {name: value for name, value in answer.getheaders() if name.lower() not in _OF_ONE_HOP}
            if request.method == "HEAD":
                headers["Content-Length"] = answer.getheader("Content-Length", "0")
            return Reply(answer.status, answer.read(), headers)

    def _error(self, status: int, code: str, message: str) -> Reply:
        body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>{message}</Message></Error>"
        return Reply(status, body.encode(), {"Content-Type": "application/xml", "x-ms-error-code": code})


class S3Front(_Front):
    @property
    def options(self) -> dict[str, dict[str, str]]:
        return {"s3": {"endpoint_url": self.url, "key": "test-key-id", "secret": "test-secret-0451"}}

    def error(self, status: int, message: str) -> Reply:
        return self._error(status, "AccessDenied" if status == 403 else "TooManyRequests", message)

    def classify(self, request: Request) -> tuple[str, str]:
        path, query = unquote(request.path).strip("/"), request.query
        if "list-type" in query:
            return "list", f"{path}/{query.get('prefix', '')}"
        if "/" not in path:
            return "batch" if "delete" in query else "bucket", path
        return _KINDS.get(request.method, "copy" if "x-amz-copy-source" in request.headers else "write"), path


class AzureFront(_Front):
    """With `copy_polls`, a copy is pending until it has been asked about that often. It fails if its source goes."""

    ACCOUNT, KEY = "tests", "dGVzdC1zZWNyZXQtMDQ1MQ=="  # for Azurite's AZURITE_ACCOUNTS

    def __init__(self, emulator_port: int, delay: float = 0.0) -> None:
        super().__init__(emulator_port, delay)
        self.copy_polls = 0
        self._pending: dict[str, tuple[Request, int]] = {}

    @property
    def options(self) -> dict[str, dict[str, str]]:
        # Only for a host of this name does the client put the account into the paths within a batch.
        endpoint = f"{self.url.replace('127.0.0.1', 'localhost')}/{self.ACCOUNT}"
        account = f"AccountName={self.ACCOUNT};AccountKey={self.KEY};BlobEndpoint={endpoint}"
        return {"az": {"connection_string": f"DefaultEndpointsProtocol=http;{account}"}}

    def reset(self) -> None:
        super().reset()
        self.copy_polls = 0

    def error(self, status: int, message: str) -> Reply:
        return self._error(status, "AuthorizationPermissionMismatch" if status == 403 else "ServerBusy", message)

    def classify(self, request: Request) -> tuple[str, str]:
        path, query = unquote(request.path).removeprefix(f"/{self.ACCOUNT}").strip("/"), request.query
        if query.get("comp") == "list":
            return "list", f"{path}/{query.get('prefix', '')}"
        if "/" not in path:
            return "batch" if query.get("comp") == "batch" else "bucket", path
        return _KINDS.get(request.method, "copy" if "x-ms-copy-source" in request.headers else "write"), path

    def answer(self, kind: str, path: str, request: Request) -> Reply:
        pending = {"x-ms-copy-status": "pending", "x-ms-copy-id": "1", "x-ms-blob-type": "BlockBlob"}
        if kind == "batch":
            return self._batch(request)
        if kind == "copy" and self.copy_polls:
            self._pending[path] = request, self.copy_polls
            return Reply(202, b"", pending)
        if kind == "stat" and path in self._pending:
            copy, polls = self._pending.pop(path)
            if polls > 1:
                self._pending[path] = copy, polls - 1
                return Reply(200, b"", pending)
            if super().answer("copy", path, copy).status >= 400:
                return Reply(200, b"", pending | {"x-ms-copy-status": "failed"})
        return super().answer(kind, path, request)

    def _batch(self, request: Request) -> Reply:
        """Azurite cannot read the boundary that the Python client writes, so the calls go to it one by one."""
        body = ""
        for target, lines in re.findall(r"DELETE (\S+) HTTP/1.1\r\n(.*?)\r\n\r\n", request.body.decode(), re.S):
            headers = dict(line.split(": ", 1) for line in lines.splitlines())
            status = super().answer("delete", "", Request("DELETE", target, headers, b"")).status
            body += "--batch\r\nContent-Type: application/http\r\n\r\n"
            body += f"HTTP/1.1 {status} Done\r\nContent-Length: 0\r\n\r\n\r\n"
        return Reply(202, f"{body}--batch--\r\n".encode(), {"Content-Type": "multipart/mixed; boundary=batch"})
