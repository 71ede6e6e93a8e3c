"""A session of workers: a child process for this host alone, or an MPI rank for each CPU machine.

Profiling and running both take a session, so one launch can serve any number of each.
"""

import contextlib
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import apecore
from ape.cluster.cluster import Cluster
from ape.costs.records import MachineRecord
from ape.errors import InputError
from ape.workers.hardware import describe_host, devices_of, local_cluster
from ape.workers.hosts import is_this_host
from ape.workers.mpi import allocation
from ape.workers.mpi.mpiexec import Mpiexec
from ape.workers.mpi.remote import Rank, RankChild
from ape.workers.rpc.calls import Worker
from ape.workers.rpc.process import LocalWorker


@dataclass(frozen=True)
class Workers:
    cluster: Cluster
    children: Mapping[str, Worker]  # by CPU machine; a crash in one costs only the call
    ranks: Mapping[str, Rank] = field(default_factory=dict)  # for calls that use MPI
    notes: tuple[str, ...] = ()
    note_activity: Callable[[str], None] = lambda _: None

    def of(self, machine: str) -> Worker:
        """The worker that does a machine's work: for a GPU, its host's."""
        return self.children[self.cluster.host_of(machine)]

    def hostname(self, machine: str) -> str:
        rank = self.ranks.get(self.cluster.host_of(machine))
        return rank.hello.hostname if rank else socket.gethostname()

    @cached_property
    def hardware(self) -> dict[str, MachineRecord]:
        """Every machine, as its worker describes it."""
        waits = [
            worker.begin(describe_host, host, devices_of(self.cluster, host))
            for host, worker in self.children.items()
        ]
        return {name: machine for wait in waits for name, machine in wait().items()}


def needs_mpi(cluster: Cluster | None, home_only: bool = False) -> bool:
    if allocation.job_ranks.get():
        return True
    if cluster is None:
        return False
    return not (is_this_process(cluster) and (home_only or len(cluster.cpus) == 1))


def is_this_process(cluster: Cluster) -> bool:
    """Whether this process could be the home machine."""
    home = cluster.home
    return is_this_host(cluster.address_of(home)) and not cluster.machines[home].python


def check_is_cluster(cluster: object) -> None:
    if not isinstance(cluster, Cluster | None):
        raise InputError(
            f"`cluster` must be a Cluster, not a {type(cluster).__name__}; "
            "make one with ape.Cluster, ape.Cluster.load or ape.local_cluster"
        )


@contextlib.contextmanager
def start_workers(
    cluster: Cluster | None,
    timeout_seconds: float = 600,
    preload: tuple[str, ...] = (),
    *,
    home_only: bool = False,
) -> Iterator[Workers]:
    """Start the cluster's workers. Within `allocation.run_on_rank_zero`, they are the job's ranks.

    The default cluster is that job's, or else this host. A lone local worker imports `preload`
    while the caller goes on. With `home_only`, a home machine on this host is started alone.
    """
    check_is_cluster(cluster)
    if not 0 < timeout_seconds < 1e6:
        raise InputError(f"the timeout must be between 0 and 1e6 seconds, not {timeout_seconds}")
    if group := allocation.job_ranks.get():
        cluster = cluster or allocation.cluster_of(group)
        yield _over_mpi(cluster, allocation.assign(group, cluster), timeout_seconds)
    elif cluster and needs_mpi(cluster, home_only):
        with Mpiexec(cluster) as job:
            yield _over_mpi(cluster, job.ranks, timeout_seconds, job.note_activity)
    else:
        threads = cluster.machines[cluster.home].threads if cluster else None
        with LocalWorker(threads, timeout_seconds) as worker:
            worker.start(*preload)
            notes = () if cluster else no_gpu_note()
            cluster = cluster or local_cluster()
            yield Workers(cluster, {cluster.home: worker}, notes=notes)


def no_gpu_note() -> tuple[str, ...]:
    why = apecore.why_no_device()
    return (f"No GPU was profiled: {why}.",) if why else ()


def _over_mpi(
    cluster: Cluster,
    ranks: Mapping[str, Rank],
    timeout_seconds: float,
    note_activity: Callable[[str], None] = lambda _: None,
) -> Workers:
    for rank in ranks.values():
        rank.timeout_seconds = timeout_seconds
    children = {name: RankChild(rank, cluster.machines[name]) for name, rank in ranks.items()}
    return Workers(cluster, children, ranks, note_activity=note_activity)
