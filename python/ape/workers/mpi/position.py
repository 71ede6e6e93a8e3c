"""Whether this process is one rank of a running job, as its launcher's variables say."""

import os
from itertools import pairwise
from typing import NamedTuple

import psutil

_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
_PMI = ("PMI_RANK", "PMI_SIZE")  # from Hydra, and from `srun --mpi=pmi2`
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")  # from `srun`; a batch script has no step


class Position(NamedTuple):
    rank: int
    size: int


def position() -> Position:
    """This process's rank and the job's size. MPI is not started."""
    sources = [_OPEN_MPI, _PMI, _SLURM]
    if _in_interactive_shell():  # only a launcher that was run from that shell counts
        sources = [_OPEN_MPI, _PMI] if "MPI_LOCALNRANKS" in os.environ else [_OPEN_MPI]
    for names in sources:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdigit() and size.isdigit():
            return Position(int(rank), int(size))
    return Position(0, 1)


def _in_interactive_shell() -> bool:
    """Whether this process was started from `srun --pty bash`, whose other tasks don't run ape.

    The tasks of a later `srun` inherit that shell's variables, but not its terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    this = psutil.Process()
    for task, parent in pairwise([this, *this.parents()]):
        if parent.name() == "slurmstepd":
            return task != this and task.terminal() is not None
    return True
