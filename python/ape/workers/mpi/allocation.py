"""Working inside a job that is already running: `mpiexec -n 4 ape ...`, or `srun`."""

import os
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from ape.cluster.cluster import Cluster
from ape.cluster.machines import MpiSettings
from ape.errors import InputError, WorkerError, warn_unused
from ape.workers.hardware import gpu_machines, gpu_uuids, worker_name
from ape.workers.hosts import ANY_HOST_ITSELF, own_names
from ape.workers.mpi import mpi_library
from ape.workers.mpi.position import position
from ape.workers.mpi.rank import serve_controller
from ape.workers.mpi.remote import Rank, RankGroup
from ape.workers.mpi.rendezvous import Listener
from ape.workers.rpc.calls import IMPORT_SECONDS
from ape.workers.rpc.channel import Message
from ape.workers.rpc.serving import for_another_process
from ape.workers.tuning import shorten_blas_spin

T = TypeVar("T")

# On rank 0, while `run_on_rank_zero` does its work: the job's ranks.
job_ranks: ContextVar[RankGroup | None] = ContextVar("job_ranks", default=None)


def run_on_rank_zero(work: Callable[[], T], subject: Callable[[], str] = str) -> T:
    """Call `work`. In a running job rank 0 does, with the ranks as workers, and all get the result.

    `subject()` identifies what is measured. Every rank must have asked for the same thing.
    """
    size = position().size
    if size == 1 or job_ranks.get():
        return work()
    world = _join(size)
    if len(set(world.allgather(subject()))) > 1:
        raise InputError("the ranks of a job measure together, so all must pass the same graph")
    hostnames = world.allgather(socket.gethostname())
    if world.rank == 0:
        return _control(work, hostnames)
    outcome = None
    try:
        outcome = serve_controller(world.bcast(None), world.rank)
    finally:
        if outcome is None:  # rank 0 has gone, or a node called sys.exit here
            _abort_at_exit()
    if outcome is None:
        raise WorkerError("rank 0, which was controlling the measurements, has stopped")
    result, error = outcome.content()
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def cluster_of(group: RankGroup) -> Cluster:
    """A CPU machine for each rank, and each GPU under the first rank that sees it."""
    ranks = [group.ranks[index] for index in sorted(group.ranks)]
    cores = [(rank.hello.hostname, rank.call(_own_cores)) for rank in ranks]
    sharing, seen = Counter(cores), set()
    machines: dict[str, dict[str, Any]] = {}
    alike = defaultdict(list)
    for index, (rank, (hostname, own)) in enumerate(zip(ranks, cores, strict=True)):
        name, threads = worker_name(index), max(1, len(own) // sharing[hostname, own])
        machines[name] = {"address": hostname, "threads": threads}
        alike[hostname, len(own), threads].append(name)
        uuids = rank.call(gpu_uuids)
        machines |= gpu_machines(name, [i for i, uuid in enumerate(uuids) if uuid not in seen])
        seen.update(uuids)
    return Cluster(machines, machine_groups=alike.values())


def assign(group: RankGroup, cluster: Cluster) -> dict[str, Rank]:
    """A rank for each CPU machine, on the host that the machine's address names."""
    if cluster.mpi != MpiSettings() or any(each.python for each in cluster.machines.values()):
        warn_unused("a cluster's `python` and [mpi] settings here: the job's ranks already run")
    free = {rank: set(rank.call(own_names)) for _, rank in sorted(group.ranks.items())}
    ranks = {}
    for name in cluster.cpus:
        address = cluster.address_of(name).rpartition("@")[2].lower()
        wanted = own_names()[0] if address in ANY_HOST_ITSELF else address
        rank = next((rank for rank, names in free.items() if wanted in names), None)
        if rank is None:
            hosts = ", ".join(rank.hello.hostname for _, rank in sorted(group.ranks.items()))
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


def _control(work: Callable[[], T], hostnames: list[str]) -> T:
    shorten_blas_spin()  # it can't be done once a thread serves rank 0's calls
    group = RankGroup()
    token = job_ranks.set(group)
    try:
        own_rank = _accept_ranks(group, hostnames)
        try:
            for rank in group.ranks.values():
                rank.check_versions()
            result = work()
        except BaseException as error:
            _send_result(group, (None, for_another_process(error)))
            raise
        _send_result(group, (result, None))
        own_rank.join()
        return result
    finally:
        job_ranks.reset(token)
        group.close()


def _accept_ranks(group: RankGroup, hostnames: list[str]) -> threading.Thread:
    with Listener(other_hosts=len(set(hostnames)) > 1) as listener:
        mpi_library.world().bcast(listener.endpoint)
        own_rank = threading.Thread(
            target=serve_controller, args=(listener.endpoint, 0), daemon=True
        )
        own_rank.start()
        deadline = time.monotonic() + IMPORT_SECONDS
        while absent := set(range(len(hostnames))) - group.ranks.keys():
            if arrival := listener.next_rank(1):
                group.add(*arrival, f"rank {arrival[0].index}")
            elif time.monotonic() > deadline:
                _abort_at_exit()
                raise WorkerError(f"rank {min(absent)} on {hostnames[min(absent)]} did not connect")
    return own_rank


def _send_result(group: RankGroup, outcome: object) -> None:
    if group.broken:
        _abort_at_exit()
    message = Message.of("result", outcome)
    for rank in group.ranks.values():
        try:
            rank.channel.send(message, 5 if group.broken else IMPORT_SECONDS)
        except OSError:
            _abort_at_exit()


def _abort_at_exit() -> None:
    # An ordinary exit would wait in MPI_Finalize for a rank that will never get there.
    mpi_library.at_exit(lambda: mpi_library.world().Abort(1))


def _own_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0))
