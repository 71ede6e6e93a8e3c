"""Working inside a job that is already running: `mpiexec -n 4 ape ...`, or `srun`."""

import atexit
import os
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from ape.cluster.cluster import Cluster
from ape.errors import InputError, WorkerError
from ape.workers.hardware import gpu_machines, gpu_uuids, worker_name
from ape.workers.hosts import ANY_HOST_ITSELF, own_names
from ape.workers.mpi import mpi_library
from ape.workers.mpi.rank import attend
from ape.workers.mpi.remote import Rank, Roster
from ape.workers.mpi.rendezvous import Reception
from ape.workers.rpc.calls import IMPORT_SECONDS, for_another_process
from ape.workers.rpc.channel import Message

T = TypeVar("T")

_SIZE_AND_RANK = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),  # srun sets this; a batch script alone doesn't
)

directed: ContextVar[Roster | None] = ContextVar("directed", default=None)


def position() -> tuple[int, int]:
    """This process's rank and the job's size, as its launcher says. MPI is not started."""
    for size, rank in _SIZE_AND_RANK:
        if os.environ.get(size, "").isdigit() and os.environ.get(rank, "").isdigit():
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def run_on_rank_zero(work: Callable[[], T], subject: Callable[[], str] = str) -> T:
    """`work()`. In a running job, rank 0 does it with the ranks as workers; all get the result.

    `subject()` identifies what is measured. Every rank must have asked for the same thing.
    """
    size = position()[1]
    if size == 1 or directed.get():
        return work()
    world = _join(size)
    if len(set(world.allgather(subject()))) > 1:
        raise InputError("the ranks of a job measure together, so all must pass the same graph")
    hostnames = world.allgather(socket.gethostname())
    if world.rank == 0:
        return _direct(work, hostnames)
    outcome = attend(world.bcast(None), world.rank)
    if outcome is None:
        _abort_at_exit()
        raise WorkerError("rank 0, which was directing the measurements, has stopped")
    result, error = outcome.content()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def cluster_of(roster: Roster) -> Cluster:
    """A CPU machine for each rank, and each GPU under the first rank that sees it."""
    ranks = [roster.ranks[index] for index in sorted(roster.ranks)]
    cores = [(rank.hello.hostname, rank.call(_own_cores)) for rank in ranks]
    sharing, seen = Counter(cores), set()
    machines: dict[str, dict[str, Any]] = {}
    groups = defaultdict(list)
    for index, (rank, (hostname, own)) in enumerate(zip(ranks, cores, strict=True)):
        name, threads = worker_name(index), max(1, len(own) // sharing[hostname, own])
        machines[name] = {"address": hostname, "threads": threads}
        groups[hostname, len(own), threads].append(name)
        uuids = rank.call(gpu_uuids)
        machines |= gpu_machines(name, [i for i, uuid in enumerate(uuids) if uuid not in seen])
        seen.update(uuids)
    return Cluster(machines, machine_groups=groups.values())


def assign(roster: Roster, cluster: Cluster) -> dict[str, Rank]:
    """A rank for each CPU machine, on the host that the machine's address names."""
    free = {rank: set(rank.call(own_names)) for _, rank in sorted(roster.ranks.items())}
    ranks = {}
    for name in cluster.cpus:
        address = cluster.address_of(name).rpartition("@")[2].lower()
        wanted = own_names()[0] if address in ANY_HOST_ITSELF else address
        rank = next((rank for rank, names in free.items() if wanted in names), None)
        if rank is None:
            hosts = ", ".join(rank.hello.hostname for _, rank in sorted(roster.ranks.items()))
            raise InputError(
                f"machine {name!r} needs a rank of its own on {address}, "
                f"but this job's ranks are on {hosts}"
            )
        del free[rank]
        rank.name, ranks[name] = name, rank
    return ranks


def _join(size: int) -> Any:
    library = mpi_library.library_version()
    mismatch = (
        f"the launcher doesn't match {library}, which mpi4py loads. "
        "Use that MPI's mpiexec, or give srun the --mpi option that suits it"
    )
    if "OMPI_COMM_WORLD_SIZE" in os.environ and not library.startswith("Open MPI"):
        raise WorkerError(f"Open MPI started this job, so {mismatch}")  # MPICH would just abort
    if (joined := mpi_library.world().size) != size:
        raise WorkerError(
            f"{size} processes were launched, but this one's MPI world has {joined}: {mismatch}"
        )
    return mpi_library.world()


def _direct(work: Callable[[], T], hostnames: list[str]) -> T:
    roster = Roster()
    token = directed.set(roster)
    try:
        own_rank = _gather(roster, hostnames)
        try:
            for rank in roster.ranks.values():
                rank.check_versions()
            result = work()
        except BaseException as error:
            _dismiss(roster, (None, for_another_process(error)))
            raise
        _dismiss(roster, (result, None))
        own_rank.join()
        return result
    finally:
        directed.reset(token)
        roster.close()


def _gather(roster: Roster, hostnames: list[str]) -> threading.Thread:
    with Reception(other_hosts=len(set(hostnames)) > 1) as reception:
        mpi_library.world().bcast(reception.invitation)
        own_rank = threading.Thread(target=attend, args=(reception.invitation, 0), daemon=True)
        own_rank.start()
        deadline = time.monotonic() + IMPORT_SECONDS
        while absent := set(range(len(hostnames))) - roster.ranks.keys():
            if arrival := reception.admit(1):
                roster.add(*arrival, f"rank {arrival[0].index}")
            elif time.monotonic() > deadline:
                _abort_at_exit()
                raise WorkerError(f"rank {min(absent)} on {hostnames[min(absent)]} did not report")
    return own_rank


def _dismiss(roster: Roster, outcome: object) -> None:
    if roster.broken:
        _abort_at_exit()
    message = Message.of("result", outcome)
    for rank in roster.ranks.values():
        try:
            rank.channel.send(message, 5 if roster.broken else IMPORT_SECONDS)
        except OSError:
            _abort_at_exit()


def _abort_at_exit() -> None:
    """An ordinary exit would wait in MPI_Finalize for a rank that will never get there."""
    atexit.register(mpi_library.world().Abort, 1)


def _own_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))
