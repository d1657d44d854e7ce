"""The one way to a file, on any fsspec storage: with retries, whole writes, and errors that name it.

`Location` is what callers use. `stores` has a class for each kind of store, and `retrying` says what an error means.
"""

from bpe.errors import NotFound, StorageError
from bpe.storage.connecting import EXTRAS
from bpe.storage.entry import Entry
from bpe.storage.location import Location
from bpe.storage.retrying import Changed, Forbidden, log
from bpe.storage.stores.disk import whole_name

__all__ = ["EXTRAS", "Changed", "Entry", "Forbidden", "Location", "NotFound", "StorageError", "log", "whole_name"]
