"""Control when glibc's malloc returns freed memory to the system. With another C library, nothing happens."""

import ctypes
import threading

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3
_keeping = threading.Event()


def _set(*settings: tuple[int, int]) -> None:
    if not _IS_GLIBC:
        return
    for setting, megabytes in settings:
        _LIBC.mallopt(setting, megabytes << 20)


def keep() -> None:
    """Make malloc keep freed buffers for reuse, because unmapping them is slow and holds the interpreter lock."""
    _keeping.set()
    _set((_TRIM_THRESHOLD, 128), (_TOP_PAD, 64), (_MMAP_THRESHOLD, 32), (_MMAP_THRESHOLD, 40))  # 40 needs glibc 2.35


def release() -> None:
    """Return freed memory to the system now. If `keep` was called, also stop keeping freed buffers."""
    if _keeping.is_set():
        _set((_TRIM_THRESHOLD, 4), (_TOP_PAD, 0))
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)
