"""Making the C library reuse freed memory, and not hand it back to the kernel.

Otherwise a large result pays for fresh pages, or doesn't, depending on what the process has freed
before. That can triple a node's time, and differs between a profile and a run.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}  # once adapted

_lock = threading.Lock()
_users = 0


@contextlib.contextmanager
def memory_kept() -> Iterator[None]:
    """It does nothing without glibc, or if the user has tuned that."""
    libc = ctypes.CDLL(None)
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if tuned or not hasattr(libc, "malloc_trim"):
        yield
        return
    _count(libc, 1)
    try:
        yield
    finally:
        _count(libc, -1)


def _count(libc: ctypes.CDLL, change: int) -> None:
    global _users
    with _lock:
        _users += change
        for option, value in (_KEEPING if _users else _USUAL).items():
            libc.mallopt(option, value)
        if not _users:
            libc.malloc_trim(0)
