"""Repositories on the Hugging Face Hub.

Its file system keeps listings for as long as the process lives, and reads 5 MB beyond each range. So it only
resolves paths here, and writes.
"""

import functools
from collections.abc import Mapping
from typing import Any

from bpe.storage.entry import Entry
from bpe.storage.stores.store import Fetched, Page, Scan, Store, range_header

_TIMEOUT = 60


def _entry(item: Any) -> Entry | None:
    """Return a file's entry, or None for a folder. The mark is the content's hash, which downloads carry too."""
    if not hasattr(item, "blob_id"):
        return None
    return Entry.of(item.size, item.lfs.sha256 if item.lfs else item.blob_id)


class Hub(Store):
    at_once = 8

    @classmethod
    def connect(cls, url: str, arguments: Mapping[str, Any]) -> tuple[Store, str]:
        store, path = super().connect(url, arguments)
        return Store(store.fs) if path.startswith("buckets/") else store, path

    @functools.cached_property
    def _api(self) -> Any:
        from huggingface_hub import HfApi

        return HfApi(endpoint=self.fs.endpoint, token=self.fs.token)

    def _resolve(self, path: str) -> tuple[dict[str, str], str]:
        """The arguments that name a repository's revision, and the path in it."""
        found = self.fs.resolve_path(path)
        return {"repo_id": found.repo_id, "repo_type": found.repo_type, "revision": found.revision}, found.path_in_repo

    def _url(self, path: str) -> str:
        from huggingface_hub import hf_hub_url

        repository, name = self._resolve(path)
        return hf_hub_url(repository.pop("repo_id"), name, endpoint=self.fs.endpoint, **repository)

    def entry(self, path: str) -> Entry | None:
        """By the head of a download, which also mirrors serve that have none of the Hub's other calls."""
        if not self._resolve(path)[1]:
            return None
        found = self._api.get_hf_file_metadata(url=self._url(path), timeout=_TIMEOUT)
        return Entry.of(-1 if found.size is None else found.size, found.etag or "")

    def is_folder(self, path: str) -> bool:
        repository, name = self._resolve(path)
        return not name or any(_entry(item) is None for item in self._api.get_paths_info(paths=[name], **repository))

    def page(self, scan: Scan, token: str | None) -> Page:
        repository, folder = self._resolve(scan.folder)
        cut = len(folder) + 1 if folder else 0
        items = self._api.list_repo_tree(path_in_repo=folder, recursive=scan.is_deep, **repository)
        found = {item.path[cut:]: _entry(item) for item in items if item.path.startswith(scan.start, cut)}
        files = {name: entry for name, entry in found.items() if entry}
        return Page(files, [name for name in found if name not in files])

    def content(self, path: str) -> bytes:
        return self.fetch(path, 0, None, None).data

    def fetch(self, path: str, start: int, end: int | None, listed: Entry | None) -> Fetched:
        from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status

        headers = build_hf_headers(token=self.fs.token) | range_header(start, end) | {"Accept-Encoding": "identity"}
        answer = get_session().get(self._url(path), headers=headers, timeout=_TIMEOUT)
        hf_raise_for_status(answer)
        tags = [step.headers.get(key, "") for step in (*answer.history, answer) for key in ("X-Linked-Etag", "ETag")]
        data = answer.content if answer.status_code == 206 else answer.content[start:end]
        return Fetched(data, bool(listed and listed.mark in (tag.removeprefix("W/").strip('"') for tag in tags)))
