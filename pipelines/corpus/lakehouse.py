"""Find the live files of Delta and Iceberg tables.

A table's folder keeps the files of deleted rows, and only the table's log says which files are live.
"""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from bpe.errors import BpeError, InputError
from bpe.storage import Forbidden, Location
from bpe.types import Json
from pipelines.corpus.compression import compression_of, decompress

_DELTA_LOG = "_delta_log"
_HUDI_LOG = ".hoodie"
_ICEBERG_LOG = re.compile(r"(?:v(\d+)|(\d+)-[\w-]+)(?:\.gz)?\.metadata\.json(?:\.gz)?")
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_DATA = re.compile(r"\.(parquet|orc|avro)$")
_HAS_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-")  # every writer of such tables puts one in its file names
_HARMLESS_FEATURES = {
    *("columnMapping", "deletionVectors"),  # these two are refused where they are used
    *("timestampNtz", "typeWidening", "typeWidening-preview", "vacuumProtocolCheck", "variantType"),
}
_EXPORT_ADVICE = "export its rows as plain Parquet"


class LakehouseTable(NamedTuple):
    """A Delta or Iceberg table, as its log describes it now."""

    table_format: str  # "Delta" or "Iceberg"
    folder: Location
    live: set[str]  # the paths of the live files, relative to the folder

    def is_dead(self, file: Location) -> bool:
        """Return whether a file belongs to this table and holds no live rows."""
        path = file.path.removeprefix(self.folder.path.rstrip("/") + "/")
        is_its_own = _DATA.search(path) or (self.table_format == "Iceberg" and path.startswith("metadata/"))
        return bool(is_its_own) and path != file.path and file.store == self.folder.store and path not in self.live


class _Unreadable(Exception):
    """The live rows of a table cannot be read as whole files. The message gives the reason."""


def is_log(path: str) -> bool:
    """Return whether a path is part of a table's log."""
    *folders, name = path.split("/")
    return bool({_DELTA_LOG, _HUDI_LOG} & {*folders} or (folders[-1:] == ["metadata"] and _ICEBERG_LOG.fullmatch(name)))


def may_be_of_table(path: str) -> bool:
    return bool(_DATA.search(path)) or "metadata/" in path


def tables_of(files: Sequence[Location]) -> list[LakehouseTable]:
    """Return the tables that hold any of the files, even if the user named only a partition or the files themselves."""
    data_files = (file for file in files if _DATA.search(file.name) and not file.is_http)
    folders = dict.fromkeys(file.parent for file in data_files if file.is_local or _HAS_UUID.search(file.name))
    roots = list(dict.fromkeys(root for folder in folders for root in _possible_roots(folder)))
    return list(filter(None, roots[0].each(_table_at, roots))) if roots else []


def _possible_roots(folder: Location) -> Iterator[Location]:
    """Yield the folders that may be the root of a table with data files in this folder."""
    if "/data/" in folder.path:
        yield folder.at(folder.path.rpartition("/data/")[0])
    while "=" in folder.name:
        folder = folder.parent
    yield folder
    if folder.name in ("data", "metadata", "_change_data") or len(folder.name) <= 4:  # Delta's random prefixes
        yield folder.parent


def _names_in(folder: Location) -> list[str]:
    try:
        return folder.children() if folder.is_folder() else []
    except Forbidden:  # the folder may be above the one that the user named
        return []


def _table_at(folder: Location) -> LakehouseTable | None:
    if not folder.is_local and not folder.path.strip("/") and folder.at_once > 1:  # above all buckets
        return None
    if names := _names_in(folder / _DELTA_LOG):
        return _read_log("Delta", folder, lambda: _delta_files(folder / _DELTA_LOG, names))
    if names := list(filter(_ICEBERG_LOG.fullmatch, _names_in(folder / "metadata"))):
        return _read_log("Iceberg", folder, lambda: _iceberg_files(folder, names))
    if _names_in(folder / _HUDI_LOG):
        raise InputError(f"{folder} is a Hudi table, whose files hold old rows too; {_EXPORT_ADVICE}")
    return None


def _read_log(table_format: str, folder: Location, live: Callable[[], set[str]]) -> LakehouseTable:
    """Read a table's log with `live`, and turn any failure into an error that names the table."""
    try:
        return LakehouseTable(table_format, folder, live())
    except _Unreadable as error:
        raise InputError(f"cannot tell the live rows of the {table_format} table {folder}: {error}") from None
    except BpeError:
        raise
    except (ValueError, LookupError, TypeError, EOFError, pa.ArrowException) as error:
        raise InputError(f"the log of the {table_format} table {folder} is damaged ({error!r:.200})") from None


def _delta_actions(log: Location, names: list[str]) -> Iterator[list[Json]]:
    """Yield the actions of the last complete checkpoint, and then the actions of each later commit."""
    parts = defaultdict(list)
    for found in filter(None, map(_CHECKPOINT.fullmatch, names)):
        parts[int(found[1]), int(found[2] or 1)].append(found[0])
    last = max((key for key, files in parts.items() if len(files) == key[1]), default=(-1, 0))
    for name in parts[last]:
        file = pq.ParquetFile(pa.BufferReader((log / name).read()))
        columns = ["add.path", "add.deletionVector.storageType", "protocol", "metaData.configuration"]
        yield file.read(columns, use_threads=False).to_pylist()
    commits = [found for found in map(_COMMIT.fullmatch, names) if found and int(found[1]) > last[0]]
    if [int(found[1]) for found in commits] != list(range(last[0] + 1, last[0] + 1 + len(commits))):
        raise _Unreadable(f"its log has a gap, or checkpoints of a later kind; {_EXPORT_ADVICE}")
    for data in log.each(lambda found: (log / found[0]).read(), commits):
        yield [json.loads(line) for line in data.splitlines() if line.strip()]


def _delta_files(log: Location, names: list[str]) -> set[str]:
    live: dict[str, Any] = {}
    latest: Json = {}
    for actions in _delta_actions(log, names):
        for action in actions:
            latest |= {name: action[name] for name in ("protocol", "metaData") if action.get(name)}
            if action.get("remove"):
                live.pop(unquote(action["remove"]["path"]), None)
        live |= {unquote(add["path"]): add.get("deletionVector") for action in actions if (add := action.get("add"))}
    if unknown := set(latest["protocol"].get("readerFeatures") or ()) - _HARMLESS_FEATURES:
        raise _Unreadable(f"it uses {min(unknown)}; {_EXPORT_ADVICE}")
    if dict(latest["metaData"].get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        raise _Unreadable(f"its columns are mapped to other names in its files; {_EXPORT_ADVICE}")
    if any(live.values()):
        raise _Unreadable(f"it has deletion vectors; run REORG TABLE ... APPLY (PURGE), or {_EXPORT_ADVICE}")
    if any(re.match(r"/|\w+:/", path) for path in live):
        raise _Unreadable(f"some of its files are in another table; {_EXPORT_ADVICE}")
    return set(live)


def _iceberg_files(folder: Location, names: list[str]) -> set[str]:
    import fastavro

    numbers = {name: int(re.findall(r"\d+", name)[0]) for name in names}
    newest = [name for name, number in numbers.items() if number == max(numbers.values())]
    if len(newest) > 1:
        raise _Unreadable(f"only its catalog knows whether {newest[0]} or {newest[1]} is current; {_EXPORT_ADVICE}")
    file = folder / "metadata" / newest[0]
    data = file.read()
    table = json.loads(b"".join(decompress(iter([data]), "gzip", file.__str__)) if compression_of(data) else data)

    def inside(url: str) -> str:
        """Return a file's path inside the table, which may have been copied from where it was written."""
        if (path := url.removeprefix(table["location"].rstrip("/") + "/")) == url:
            raise _Unreadable(f"some of its files are outside its folder; {_EXPORT_ADVICE}")
        return path

    def records(url: str) -> list[Any]:
        return list(fastavro.reader(io.BytesIO((folder / inside(url)).read())))

    current = [one for one in table.get("snapshots") or () if one["snapshot-id"] == table.get("current-snapshot-id")]
    manifests = [entry["manifest_path"] for snapshot in current for entry in records(snapshot["manifest-list"])]
    files = [entry["data_file"] for found in folder.each(records, manifests) for entry in found if entry["status"] != 2]
    if any(file.get("content") for file in files):
        raise _Unreadable(f"it has delete files; run rewrite_data_files, or {_EXPORT_ADVICE}")
    return {inside(file["file_path"]) for file in files}
