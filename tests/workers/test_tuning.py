"""Each test has a process of its own, since these settings are a whole process's."""

import os
import sys

import pytest

from ape.workers.environment import BLAS_SPIN
from tests.workers.processes import run

WITH_BLAS = """
import ctypes, threading, numpy, scipy.linalg, threadpoolctl
from ape.workers.tuning import shorten_blas_spin
pools = [ctypes.CDLL(pool["filepath"]) for pool in threadpoolctl.threadpool_info()]
pools = [pool for pool in pools if hasattr(pool, "blas_thread_shutdown_")]
square = numpy.ones((600, 600))

def print_spins():
    print(*{pool.openblas_thread_timeout() for pool in pools})
"""
FREEING = """
import numpy, psutil
from ape.workers.tuning import memory_kept
with memory_kept():
    before = psutil.Process().memory_info().rss
    numpy.ones(100 << 20, numpy.uint8)
    print(psutil.Process().memory_info().rss - before > 50 << 20)
"""


def output_of(code, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != BLAS_SPIN}
    done = run(sys.executable, "-c", code, env=inherited | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def spin_after(code, **variables):
    spin = output_of(f"{WITH_BLAS}{code}\nprint_spins()", OPENBLAS_NUM_THREADS="2", **variables)
    return spin or pytest.skip("this BLAS can't be restarted")


def test_the_spin_is_shortened_in_a_process_with_one_thread_unless_the_user_chose():
    code = "square @ square; shorten_blas_spin(); assert (square @ square == 600).all()"
    assert spin_after(code) == "18"
    assert spin_after(code, **{BLAS_SPIN: "25"}) == "25"


def test_a_thread_inside_blas_is_left_to_finish():
    code = """
thread = threading.Thread(target=lambda: [(square @ square).sum() for _ in range(30)])
thread.start()
while thread.is_alive():
    shorten_blas_spin()
    thread.join(0.01)
"""
    assert spin_after(code) == "0"


def test_a_busy_thread_that_python_does_not_know_of_counts_too():
    code = """
libc, held = ctypes.CDLL(None), ctypes.c_int()
libc.pthread_spin_init(ctypes.byref(held), 0)
libc.pthread_spin_lock(ctypes.byref(held))
handle = ctypes.c_ulong()
libc.pthread_create(ctypes.byref(handle), None, libc.pthread_spin_lock, ctypes.byref(held))
shorten_blas_spin()
libc.pthread_spin_unlock(ctypes.byref(held))
"""
    assert spin_after(code) == "0"


@pytest.mark.parametrize(
    ("variables", "kept"),
    [
        ({}, True),
        ({"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}, True),
        ({"GLIBC_TUNABLES": "glibc.pthread.rseq=0:glibc.malloc.mmap_threshold=4096"}, False),
        ({"MALLOC_MMAP_THRESHOLD_": "4096"}, False),
    ],
)
def test_freed_memory_is_kept_unless_the_user_tuned_malloc(variables, kept):
    assert output_of(FREEING, **variables) == str(kept)
