"""How glibc's malloc treats freed memory. With another C library, these do nothing."""

import ctypes
import threading

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3
_keeping = threading.Event()


def _set(*settings: tuple[int, int]) -> None:
    for setting, megabytes in settings if _IS_GLIBC else ():
        _LIBC.mallopt(setting, megabytes << 20)


def keep() -> None:
    """Keep freed buffers for the next block. To unmap them takes time, and holds the interpreter lock."""
    _keeping.set()
    _set((_TRIM_THRESHOLD, 128), (_TOP_PAD, 64), (_MMAP_THRESHOLD, 32), (_MMAP_THRESHOLD, 40))  # 40 needs glibc 2.35


def release() -> None:
    """Give freed memory back to the system; after `keep`, also from now on."""
    if _keeping.is_set():
        _set((_TRIM_THRESHOLD, 4), (_TOP_PAD, 0))
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
