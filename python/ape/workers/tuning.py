"""Settings of a process without which a node's time would depend on what ran before it.

They are the same where nodes are timed and where they run, and none overrides one of the user's.
"""

import _thread
import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator

import psutil
import threadpoolctl

from ape.workers.environment import BLAS_SPIN, DEFAULTS

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}  # once adapted

_SPIN_POLLS, _POLL_SECONDS = 30, 0.01  # long enough for OpenBLAS's usual spin to end

_lock = threading.Lock()
_keepers = 0
_shortened: set[str] = set()  # the paths of libraries


@contextlib.contextmanager
def memory_kept() -> Iterator[None]:
    """Have glibc reuse freed memory. Otherwise a large result may or may not pay for new pages."""
    libc = ctypes.CDLL(None)
    if _user_tuned_malloc() or not hasattr(libc, "malloc_trim"):
        yield
        return
    _count_keepers(libc, 1)
    try:
        yield
    finally:
        _count_keepers(libc, -1)


def shorten_blas_spin() -> None:
    """Have OpenBLAS's idle threads spin for 0.1 ms in place of 0.1 s, if that is safe.

    While they spin, they slow whatever comes next, and a copy that has threads of its own by four
    times. ape's own processes start with the short spin. In a caller's, OpenBLAS's threads must be
    restarted, which would deadlock any other thread that is inside BLAS. So a process with other
    active threads is left as it is, as are builds that hide the functions for a restart.
    """
    if BLAS_SPIN in os.environ or _has_other_python_threads():
        return
    for pool in threadpoolctl.threadpool_info():
        path = pool["filepath"]
        if pool.get("threading_layer") != "pthreads" or path in _shortened:
            continue
        library = ctypes.CDLL(path)
        if hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_"):
            if not _wait_for_native_threads():
                return
            os.putenv(BLAS_SPIN, DEFAULTS[BLAS_SPIN])
            library.openblas_read_env()
            os.unsetenv(BLAS_SPIN)
            library.blas_thread_shutdown_()
            _shortened.add(path)


def _has_other_python_threads() -> bool:
    return _thread._count() > 0 or len(sys._current_frames()) > 1


def _wait_for_native_threads() -> bool:
    """Whether all other threads soon sleep. One that is inside BLAS computes or spins."""
    for _ in range(_SPIN_POLLS):
        with contextlib.suppress(psutil.NoSuchProcess):
            others = {thread.id for thread in psutil.Process().threads()}
            others.remove(threading.get_native_id())
            if all(psutil.Process(other).status() == psutil.STATUS_SLEEPING for other in others):
                return True
        time.sleep(_POLL_SECONDS)
    return False


def _user_tuned_malloc() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return "glibc.malloc." in tunables or any(name.startswith("MALLOC_") for name in os.environ)


def _count_keepers(libc: ctypes.CDLL, change: int) -> None:
    global _keepers
    with _lock:
        _keepers += change
        for option, value in (_KEEPING if _keepers else _USUAL).items():
            libc.mallopt(option, value)
        if not _keepers:
            libc.malloc_trim(0)
