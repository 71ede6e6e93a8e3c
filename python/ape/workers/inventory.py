"""What `ape devices` reports: what is here, and for what is missing, why and the cure."""

import msgspec

import apecore
from ape.costs.records import MachineRecord
from ape.workers.hardware import describe_cpu, describe_gpu, local_cluster
from apecore.devices import build_description
from apecore.libraries import missing_libraries


class Inventory(msgspec.Struct, frozen=True):
    build: str
    machines: dict[str, MachineRecord]
    missing: dict[str, str]  # each thing that is missing: why, and the cure


def take_inventory() -> Inventory:
    cluster = local_cluster()
    machines = {cluster.home: describe_cpu({})}
    for name in cluster.gpus:
        machines[name] = describe_gpu(cluster.machines[name].device, cluster.home, {})
    missing = missing_libraries() if cluster.gpus else {"GPU": apecore.why_no_device() or ""}
    return Inventory(build_description(), machines, missing)
