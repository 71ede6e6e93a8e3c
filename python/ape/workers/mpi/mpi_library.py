"""MPI inside a rank: loading it, and joining the world."""

import functools
from pathlib import Path
from typing import Any

import psutil

from ape.errors import WorkerError, summarise

CURE = "install the site's MPI and `pip install mpi4py`, or install ape with its `mpi` extra"


@functools.cache
def library() -> Any:
    """mpi4py's `MPI` module. Loading it here does not start MPI."""
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise WorkerError(f"MPI doesn't load ({summarise(error)}); {CURE}") from None
    return MPI


def library_version() -> str:
    """Such as `MPICH 5.0.2` or `Open MPI 4.1.6`."""
    name, version = library().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


@functools.cache
def world() -> Any:
    """ape's own communicator. The first call waits for every rank to make it."""
    mpi = library()
    if not mpi.Is_initialized():
        mpi.Init_thread(mpi.THREAD_SERIALIZED)
    return mpi.COMM_WORLD.Dup()


def join() -> tuple[int, int]:
    """Start MPI, and give this process's rank and the size of its world."""
    world().Barrier()
    # MPICH leaves its shared memory behind if a job is killed. By now every rank has it open.
    for region in psutil.Process().memory_maps():
        if region.path.startswith("/dev/shm/mpich_shm_"):
            Path(region.path).unlink(missing_ok=True)
    return world().rank, world().size
