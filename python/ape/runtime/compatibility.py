"""Refusing a plan that was made for another cluster."""

from collections.abc import Mapping

from ape.cluster.cluster import Cluster
from ape.costs.records import MachineRecord
from ape.errors import InputError
from ape.scheduling.plan import Execution
from ape.workers.hardware import describe_host, devices_of, local_cluster
from ape.workers.session import Workers

_ANOTHER = "the plan was made for another cluster"
_CURE = "give the cluster that was profiled, or profile this one"


def cluster_for(execution: Execution) -> Cluster:
    """This host, with as many workers as the plan's cluster had."""
    return local_cluster(sum(machine.host is None for machine in execution.machines.values()))


def check_layout(execution: Execution, cluster: Cluster) -> None:
    planned = {name: machine.host for name, machine in execution.machines.items()}
    given = {name: machine.host for name, machine in cluster.machines.items()}
    if planned != given:
        raise InputError(
            f"{_ANOTHER}: it has {_listed(planned)}, and this one has {_listed(given)}; {_CURE}"
        )
    if execution.home != cluster.home:
        raise InputError(f"{_ANOTHER}: its home is {execution.home}, not {cluster.home}; {_CURE}")
    for source, destination in set(execution.links) - cluster.network.keys():
        raise InputError(
            f"{_ANOTHER}: this one has no link from {source} to {destination}; {_CURE}"
        )


def check_hardware(execution: Execution, cluster: Cluster, workers: Workers | None) -> None:
    """With no workers, this process is the home machine, and the plan uses no other."""
    found: dict[str, MachineRecord] = {}
    for host in cluster.cpus if workers else [cluster.home]:
        gpus = devices_of(cluster, host)
        # A rank's child has the machine's thread limits, and keeps CUDA out of an idle rank.
        found |= (
            workers.of(host).call(describe_host, host, gpus)
            if workers
            else describe_host(host, gpus)
        )
    for name, machine in found.items():
        planned, hardware = execution.machines[name], machine.hardware
        if planned.hardware != hardware["name"]:
            raise InputError(
                f"{_ANOTHER}: there {name} is {planned.hardware}, "
                f"and here {hardware['name']}; {_CURE}"
            )
        if planned.threads:
            _check_threads(name, planned.threads, cluster.machines[name].threads, machine)


def _check_threads(name: str, planned: int, asked: int | None, machine: MachineRecord) -> None:
    """A machine that asks for no number takes the plan's, if it has the cores."""
    possible = min(asked or planned, int(machine.hardware["cores"]))
    if planned not in (asked, possible, None if asked else machine.hardware["threads"]):
        raise InputError(
            f"{_ANOTHER}: there {name} has {planned} threads, and here {possible}; {_CURE}"
        )


def _listed(hosts: Mapping[str, str | None]) -> str:
    return ", ".join(f"{name} (in {host})" if host else name for name, host in hosts.items())
