"""Two ways to send a value to a step cheaply. Beam pickles every step many times, even for a local run."""

import functools
import pickle
import weakref
import zlib
from typing import Any, ClassVar, Generic, TypeVar

T = TypeVar("T")


class Packed(Generic[T]):
    """A large value, pickled once and unpickled only by the steps that look inside."""

    def __init__(self, value: T) -> None:
        self.value = value

    @functools.cached_property
    def _bytes(self) -> bytes:
        return zlib.compress(pickle.dumps(self.value), 1)

    @functools.cached_property
    def value(self) -> T:
        return pickle.loads(zlib.decompress(self._bytes))

    def __getstate__(self) -> dict[str, bytes]:
        return {"_bytes": self._bytes}


class Shared:
    """An object that unpickles as itself, within this process and for as long as its owner keeps it."""

    _by_id: ClassVar[weakref.WeakValueDictionary[int, "Shared"]] = weakref.WeakValueDictionary()

    def __reduce__(self) -> Any:
        Shared._by_id[id(self)] = self
        return _find_shared, (id(self),)


def _find_shared(number: int) -> Shared:
    return Shared._by_id[number]
