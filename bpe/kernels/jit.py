"""The decorators that compile kernels, and the cache that keeps compiled code on disk.

This module relies on private parts of Numba. tests/private_apis/test_numba.py checks each of them.
"""

import contextlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile

Array = np.ndarray[Any, Any]

# Numba tests every signed index for being negative. `array[u(i)]` spares the hottest loops that test.
u = np.uint64

# Numba's cache notices neither a changed helper in another file nor NUMBA_BOUNDSCHECK, so both
# go into the name that a kernel is cached under.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CACHE_TAG = f"{zlib.crc32(_SOURCES):08x}{'_checked' if numba.config.BOUNDSCHECK else ''}"

# Without the runtime (`_nrt`), arrays are passed with no reference counting, and cannot be allocated.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _CheckedFiles(IndexDataCacheFile):
    """A kernel's cache files, with a checksum and a label on each piece of compiled code.

    Numba would run damaged machine code without noticing. It also writes the index (.nbi) before the code (.nbc), so
    after a failed write the index can point to older code that was compiled for other argument types.
    """

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((numba.__version__, key, code))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        """Return the code that was saved under `key`, or None if it is missing or fails its checks."""
        stored = super().load(key)
        if stored is None:
            return None
        checksum, content = stored
        if zlib.crc32(content) != checksum:
            return None
        version, saved_key, code = pickle.loads(content)
        return code if (version, saved_key) == (numba.__version__, key) else None


class _KernelCache(FunctionCache):
    """Numba's cache of one kernel, changed to load faster and to survive damaged files and failed writes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code for a signature, or None, which makes Numba compile the kernel and save it."""
        # Numba's own method first initializes the whole compiler, which takes 0.2 s and is seldom needed.
        with contextlib.suppress(Exception):
            return self._load_overload(signature, context)
        try:
            return super().load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise nearly anything
            self._start_afresh()
            return None

    def _start_afresh(self) -> None:
        """Replace the index with an empty one, or stop using the cache if the index cannot be written."""
        try:
            self.flush()
        except OSError:
            self.disable()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):  # the disk is full or read-only, so the next process compiles again
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls."""
    function.__qualname__ += f"_{_CACHE_TAG}"
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder to cache in, as in a read-only container
        compiled._cache = _KernelCache(function)
    return compiled


def is_kept(compiled: Any) -> bool:
    """Return whether a kernel has a folder in which to cache its compiled code."""
    return isinstance(compiled._cache, _KernelCache)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, and inline it into each caller."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)


def tight_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call, without forced inlining, so that its loop has all the registers."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def frozen(array: Array) -> Array:
    """Return a read-only view of an array.

    Numba compiles a kernel separately for writable and read-only arrays, so callers always pass read-only input.
    """
    view = array.view()
    view.flags.writeable = False
    return view
