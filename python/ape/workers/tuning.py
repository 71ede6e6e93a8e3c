"""Settings of a process without which a node's time would depend on what ran before it.

They are the same where nodes are timed and where they run, and none overrides one of the user's.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator

import threadpoolctl

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}  # once adapted

_SPIN_VARIABLE, _SPIN_CYCLES_LOG2 = "OPENBLAS_THREAD_TIMEOUT", 18

_lock = threading.Lock()
_users = 0
_calmed: set[str] = set()


@contextlib.contextmanager
def memory_kept() -> Iterator[None]:
    """glibc reuses what is freed. Otherwise a large result may or may not pay for fresh pages."""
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


def shorten_blas_spin() -> None:
    """OpenBLAS's idle threads spin for 0.1 ms in place of 0.1 s, from now on.

    While they spin, they slow whatever comes next, and a copy that has threads of its own by four
    times. OpenBLAS reads this setting only as its threads start, so they are stopped, as before a
    fork. Builds that hide the functions for that are left as they are.
    """
    if _SPIN_VARIABLE in os.environ:
        return
    with _lock:
        for pool in threadpoolctl.threadpool_info():
            path = pool["filepath"]
            if pool.get("threading_layer") != "pthreads" or path in _calmed:
                continue
            _calmed.add(path)
            library = ctypes.CDLL(path)
            if hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_"):
                os.putenv(_SPIN_VARIABLE, str(_SPIN_CYCLES_LOG2))
                library.openblas_read_env()
                os.unsetenv(_SPIN_VARIABLE)
                library.blas_thread_shutdown_()


def _count(libc: ctypes.CDLL, change: int) -> None:
    global _users
    with _lock:
        _users += change
        for option, value in (_KEEPING if _users else _USUAL).items():
            libc.mallopt(option, value)
        if not _users:
            libc.malloc_trim(0)
