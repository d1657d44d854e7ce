"""A file's size and version. Stored keys are made from versions, so an unchanged file's must never change."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

_MARK_KEYS = (
    "generation",
    "ETag",
    "etag",
    "Last-Modified",
    "mtime",
    "last_modified",
    "LastModified",
    "created",
    "blob_id",
)


class Entry(NamedTuple):
    """What a listing says of a file.

    >>> Entry.of(12, '"5d41"')
    Entry(size=12, version='12:5d41')
    """

    size: int  # -1 if the server does not say
    version: str  # changes when the file does

    @classmethod
    def of(cls, size: int, mark: object) -> Entry:
        return cls(size, f"{size}:" + str(mark).strip('"'))

    @classmethod
    def of_version(cls, version: str) -> Entry:
        return cls(int(version.partition(":")[0]), version)

    @classmethod
    def of_stat(cls, stat: os.stat_result) -> Entry:
        return cls(stat.st_size, f"{stat.st_size}:{stat.st_mtime_ns}")

    @classmethod
    def of_info(cls, info: Mapping[str, Any]) -> Entry:
        size = -1 if info.get("size") is None else int(info["size"])
        return cls.of(size, next((info[key] for key in _MARK_KEYS if info.get(key)), ""))

    @property
    def mark(self) -> str:
        """The store's own name for this version, such as an ETag or a generation. Empty if it has none."""
        return self.version.partition(":")[2]
