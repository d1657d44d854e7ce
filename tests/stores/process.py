"""The GCS store in a process of its own."""

import contextlib
import http.client
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any


class StoreProcess:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self.pid = url, pid
        self.options = {"gs": {"endpoint_url": url, "token": "anon", "project": "test"}}

    def _log(self, method: str = "GET") -> Any:
        with contextlib.closing(http.client.HTTPConnection(self.url.removeprefix("http://"))) as connection:
            connection.request(method, "/_log")
            return json.load(connection.getresponse())

    def counts(self) -> Counter[str]:
        return Counter(self._log()["counts"])

    def bytes_sent(self) -> int:
        return self._log()["bytes_sent"]

    def reset(self) -> None:
        self._log("DELETE")


@contextlib.contextmanager
def gcs_process(mounts: Mapping[str, Path], buckets: Sequence[str] = (), delay: float = 0.0) -> Iterator[StoreProcess]:
    """Serve folders, each at its `bucket/path`, and some empty buckets."""
    command = [sys.executable, "-m", "tests.stores", f"--delay={delay}", *(f"--bucket={name}" for name in buckets)]
    command += [f"--mount={path}={Path(folder).absolute()}" for path, folder in mounts.items()]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (url := process.stdout.readline().strip() if process.stdout else ""):
                raise RuntimeError("the store did not start")
            yield StoreProcess(url, process.pid)
        finally:
            process.kill()
