"""What `ape devices` reports: what is here, and for what is missing, why and what to do."""

import msgspec

import apecore
from ape.costs.records import MachineRecord
from ape.errors import WorkerError
from ape.workers.hardware import describe_host, devices_of, local_cluster
from ape.workers.mpi import mpi_library
from ape.workers.mpi.launcher import find_launcher
from ape.workers.rpc.process import LocalWorker
from apecore.api.hardware import build_description, missing_libraries


class Inventory(msgspec.Struct, frozen=True):
    build: str
    machines: dict[str, MachineRecord]
    mpi: dict[str, str]  # the launcher and the library, as far as they were found
    missing: dict[str, str]  # each thing that is missing: why, and what to do


def take_inventory() -> Inventory:
    cluster = local_cluster()
    machines = describe_host(cluster.home, devices_of(cluster, cluster.home))
    missing = missing_libraries() if cluster.gpus else {"GPU": apecore.why_no_device() or ""}
    found, mpi_error = _find_mpi()
    return Inventory(
        build_description(), machines, found, missing | ({"MPI": mpi_error} if mpi_error else {})
    )


def _find_mpi() -> tuple[dict[str, str], str | None]:
    found = {}
    try:
        with LocalWorker() as worker:  # a broken MPI library can crash the process that loads it
            found["library"] = worker.call(mpi_library.library_version)
        launcher = find_launcher()
    except WorkerError as error:
        return found, str(error)
    return found | {"launcher": str(launcher)}, launcher.mismatch(found["library"])
