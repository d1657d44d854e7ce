"""Files on any fsspec storage, with retries, whole writes, and errors that name the file.

`Location` is a file or a folder, and `Publisher` replaces the files of a folder in one step. `stores` has a class for
each kind of store, and `retrying` decides what a driver's error means.
"""

from bpe.errors import NotFound, StorageError
from bpe.storage.connecting import EXTRAS
from bpe.storage.entry import Entry
from bpe.storage.journal import STAGING, published, read_published, read_published_file
from bpe.storage.location import Location
from bpe.storage.publishing import Content, Publisher, Staged, Transaction, check_writable
from bpe.storage.retrying import Changed, Forbidden, log, naming_write_errors
from bpe.storage.stores.disk import whole_name

__all__ = [
    "EXTRAS",
    "STAGING",
    "Changed",
    "Content",
    "Entry",
    "Forbidden",
    "Location",
    "NotFound",
    "Publisher",
    "Staged",
    "StorageError",
    "Transaction",
    "check_writable",
    "log",
    "naming_write_errors",
    "published",
    "read_published",
    "read_published_file",
    "whole_name",
]
