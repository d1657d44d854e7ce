"""Save and restore the merge loop's state. The words are stored as merged so far, so no merge has to be replayed."""

import zlib

import numpy as np

from bpe.storage import Location
from bpe.training.lane import Layout
from bpe.types import Json
from bpe.words.texts import Array
from pipelines.work.files import DamagedWork, read_record, write_record
from pipelines.work.folder import unique

_CHUNK = 2**27


class Checkpoint:
    """A folder of arrays in chunks, and a record, written last, that lists the chunks with their checksums."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._record = folder / "checkpoint.json"

    def save(self, layouts: list[Layout], merges: Array, notes: Json) -> None:
        """Store each thread's words, the merges and any notes, and then remove the previous checkpoint."""
        before = read_record(self._record)
        name = unique()
        arrays = [merges, *(array for layout in layouts for array in layout)]
        saved = [self._save_array(f"{name}/{index}", array) for index, array in enumerate(arrays)]
        write_record(self._record, {"name": name, "arrays": saved, "facts": notes})
        if before:
            self._folder.remove_files(chunk for array in before["arrays"] for chunk in array["chunks"])

    def _save_array(self, stem: str, array: Array) -> Json:
        data = array.reshape(-1).view(np.uint8).data
        chunks = {f"{stem}-{start}": data[start : start + _CHUNK] for start in range(0, len(data), _CHUNK)}
        for name, chunk in chunks.items():
            (self._folder / name).write(chunk)
        checksums = {name: zlib.crc32(chunk) for name, chunk in chunks.items()}
        return {"dtype": array.dtype.str, "shape": array.shape, "chunks": checksums}

    def load(self) -> tuple[list[Layout], Array, Json] | None:
        """Return what `save` was given, or None if the checkpoint is missing or damaged."""
        if (record := read_record(self._record)) is None:
            return None
        try:
            merges, *arrays = map(self._load_array, record["arrays"])
        except DamagedWork:
            return None
        width = len(Layout._fields)
        return [Layout(*arrays[i : i + width]) for i in range(0, len(arrays), width)], merges, record["facts"]

    def _load_array(self, saved: Json) -> Array:
        array = np.empty(saved["shape"], saved["dtype"])
        data = array.reshape(-1).view(np.uint8)
        start = 0
        for name, checksum in saved["chunks"].items():
            chunk = (self._folder / name).read_if_there()
            if chunk is None or zlib.crc32(chunk) != checksum:
                raise DamagedWork(name)
            data[start : start + len(chunk)] = np.frombuffer(chunk, np.uint8)
            start += len(chunk)
        return array
