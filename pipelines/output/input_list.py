"""inputs.parquet, the list of the files that an output was made from, and its summary in the manifest."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bpe.formats.folder import INPUTS, FinishedOutput
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.manifest import Inputs, sha256
from bpe.formats.ours import parquet_bytes, read_columns, string_column
from bpe.types import Json
from bpe.words.texts import to_arrow
from pipelines.corpus.source import Listing
from pipelines.work import keys

_FILES_IN_MANIFEST = 100
_EXAMPLES_OF_CHANGE = 10


class ListedFile(NamedTuple):
    """One row of the list."""

    source: str
    url: str
    size: int
    version: str


@dataclass(frozen=True)
class InputList:
    """The files that a job reads."""

    files: list[ListedFile]
    summary: Inputs

    @classmethod
    def of(cls, listings: Sequence[Listing]) -> "InputList":
        rows = keys.input_rows(listings)
        places = ((source, file) for source, files in listings for file in files)
        files = []
        for row, (source, file) in zip(rows, places, strict=True):
            listed = ListedFile(*row)
            if "::" in source.roots[file.root].origin:  # for a file in an archive, the key's spelling is no usable URL
                listed = listed._replace(url=str(source.locate(file)))
            files.append(listed)
        summary = Inputs(
            files=len(files),
            bytes=sum(max(file.size, 0) for file in files),
            sha256=keys.inputs_key(rows),
            first_files=[file._asdict() for file in files[:_FILES_IN_MANIFEST]],
        )
        return cls(files, summary)

    @functools.cached_property
    def parquet(self) -> bytes:
        columns = {
            "source": string_column([file.source for file in self.files]),
            "url": string_column([file.url for file in self.files]),
            "size": to_arrow(np.array([file.size for file in self.files], np.int64)),
            "version": string_column([file.version for file in self.files]),
        }
        return parquet_bytes(columns)

    @property
    def checksum(self) -> str:
        return sha256(self.parquet)

    def changes_since(self, parent: LoadedTokenizer | None) -> Json:
        """Count the files that were added, changed and deleted since `parent` was trained, with examples of each."""
        earlier = training_files_of(parent) if parent else None
        before = {(file.source, file.url): file.version for file in earlier or ()}
        after = {(file.source, file.url): file.version for file in self.files}
        changes = {
            "added": [url for source, url in after if (source, url) not in before],
            "changed": [key[1] for key, version in after.items() if before.get(key, version) != version],
            "deleted": [url for source, url in before if (source, url) not in after],
        }
        return {kind: {"files": len(urls), "examples": urls[:_EXAMPLES_OF_CHANGE]} for kind, urls in changes.items()}


def training_files_of(tokenizer: LoadedTokenizer) -> list[ListedFile] | None:
    """Read the list from a tokenizer's folder. Return None if the folder has none."""
    if not tokenizer.manifest or INPUTS not in tokenizer.manifest.files:
        return None
    data = FinishedOutput(tokenizer.location, tokenizer.manifest).read(INPUTS)
    return list(map(ListedFile, *read_columns(data, *ListedFile._fields)))
