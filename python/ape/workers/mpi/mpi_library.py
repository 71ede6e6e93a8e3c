"""MPI inside a rank: loading it, and joining the world."""

import atexit
import functools
import os
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import psutil

from ape.errors import WorkerError, summarise

P = ParamSpec("P")
T = TypeVar("T")

INSTALL_HINT = (
    "install the site's MPI and `pip install mpi4py`, or install ape with its `mpi` extra"
)


@functools.cache
def library() -> Any:
    """mpi4py's `MPI` module. Loading it here does not start MPI."""
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=False)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise WorkerError(f"MPI doesn't load ({summarise(error)}); {INSTALL_HINT}") from None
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
        at_exit(lambda: mpi.Is_finalized() or mpi.Finalize())
    return mpi.COMM_WORLD.Dup()


def at_exit(function: Callable[[], object]) -> None:
    """Like `atexit.register`, but not in a forked child, whose MPI calls would end the job."""
    owner = os.getpid()
    atexit.register(lambda: os.getpid() == owner and function())


def ends_job_on_error(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function whose error would otherwise leave other ranks waiting for ever."""

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            print(f"{socket.gethostname()}: {summarise(error)}", file=sys.stderr, flush=True)
            os._exit(1)

    return run


@ends_job_on_error
def join() -> tuple[int, int]:
    """Start MPI, and give this process's rank and the size of its world."""
    world().Barrier()
    # MPICH leaves its shared memory behind if a job is killed. By now every rank has it open.
    for region in psutil.Process().memory_maps():
        if region.path.startswith("/dev/shm/mpich_shm_"):
            Path(region.path).unlink(missing_ok=True)
    return world().rank, world().size
