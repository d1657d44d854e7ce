"""Read a model's training files again, to see which tokens come from just one."""

import itertools
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bpe import machine
from bpe.errors import BpeError, StorageError
from bpe.formats.folder import INPUTS, FinishedOutput
from bpe.formats.loading import LoadedTokenizer
from bpe.formats.ours import read_columns
from bpe.judging.audit.spread import FileUses
from bpe.judging.usage import MergesMeter, Usage, usages_of
from bpe.splitting.splitter import Splitter
from pipelines import units
from pipelines.corpus.reader import read_files
from pipelines.corpus.source import InputFile, ReadSettings, Source
from pipelines.jobs.corpus import locate
from pipelines.options import Options

_SMALLEST_COST = 10**5  # bytes: what a file counts for at least, so that a million small ones are not all opened
_AT_ONCE = 64


class _File(NamedTuple):
    source: str
    url: str
    size: int
    version: str


def file_uses(model: LoadedTokenizer, options: Options) -> tuple[FileUses | None, str]:
    """What could be read, and a sentence on what could not, if any. The smallest files are read first."""
    manifest = model.manifest
    if not manifest or INPUTS not in manifest.files:
        return None, "the model has no list of its training files"
    files = list(map(_File, *read_columns(FinishedOutput(model.location, manifest).read(INPUTS), *_File._fields)))
    if len(files) < 2:
        return None, "it was trained on one file"
    files.sort(key=lambda file: (file.size < 0, file.size, file.url))
    costs = itertools.accumulate(max(file.size, _SMALLEST_COST) for file in files)
    wanted = [file for file, cost in zip(files, costs, strict=True) if cost <= options.max_reread]
    uses = FileUses(model)
    unread = Counter({"beyond --max-reread": len(files) - len(wanted)})
    weights = {name: source.weight for name, source in manifest.statistics.sources.items()}
    for file, outcome in zip(wanted, _Reader(model, options).each(wanted), strict=True):
        if isinstance(outcome, str):
            unread[outcome] += 1
        else:  # the name is short, because audits get passed around
            uses.add("/".join(file.url.partition("?")[0].split("/")[-2:]), outcome, weights.get(file.source, 1))
    uses.is_complete = len(uses) == len(files)
    causes = ", ".join(f"{count:,} {cause}" for cause, count in unread.items() if count)
    return uses, causes and f"read {len(uses):,} of {units.counted(len(files), 'training file')} ({causes})"


class _Reader:
    def __init__(self, model: LoadedTokenizer, options: Options) -> None:
        self._options = options
        self._meter = MergesMeter(model.vocabulary)
        self._settings = {
            source.name: ReadSettings(*(getattr(source, name) for name in ReadSettings._fields))
            for source in model.settings.sources
        }
        self._failed: set[str] = set()  # stores, each of which is given up on once

    def each(self, files: list[_File]) -> Iterator[Usage | str]:
        with ThreadPoolExecutor(self._options.workers or machine.cores()) as pool:
            for start in range(0, len(files), _AT_ONCE):
                yield from pool.map(self._usage, files[start : start + _AT_ONCE])

    def _usage(self, file: _File) -> Usage | str:
        """Or what keeps it from being known."""
        try:
            location = locate(file.url, self._options)
            if location.store in self._failed:
                return "unreadable"
            try:
                entry = location.entry()
            except StorageError:
                self._failed |= set() if location.is_local else {location.store}
                raise
            if not entry or entry.version != file.version:
                return "changed" if entry else "gone"
            source = Source(file.source, (location,), self._settings.get(file.source, ReadSettings()))
            documents = read_files(source, [InputFile(0, "", file.size, file.version)], Splitter(self._meter.rules))
            return usages_of([self._meter], documents)[0]
        except (BpeError, OSError):
            return "unreadable"
