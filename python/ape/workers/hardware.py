"""Finding out what this host has."""

import os
import platform
import socket
from pathlib import Path

import psutil
import threadpoolctl

import ape
import apecore
from ape.cluster.cluster import Cluster
from ape.costs.records import MachineRecord
from apecore.devices import cuda_versions, describe_device
from apecore.kernels.compiler import templates_version
from apecore.libraries import library_versions


def local_cluster() -> Cluster:
    """This host: the CPU machine `local`, and its GPUs `local-gpu`, `local-2-gpu`, ..."""
    machines: dict[str, dict[str, object]] = {"local": {"type": "cpu"}}
    for device in range(apecore.device_count()):
        name = f"local-{device + 1}-gpu" if device else "local-gpu"
        machines[name] = {"type": "gpu", "host": "local", "device": device}
    return Cluster(machines)


def describe_cpu(versions: dict[str, str]) -> MachineRecord:
    """This process's CPU. `versions` are those of the libraries that will do the work."""
    cores = len(os.sched_getaffinity(0))
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})
    return MachineRecord(
        type="cpu",
        hardware={
            "name": _processor_name(),
            "hostname": socket.gethostname(),
            "cores": cores,
            "threads": max((pool["num_threads"] for pool in pools), default=cores),
            "memory_nbytes": psutil.virtual_memory().total,
        },
        versions=_own_versions() | versions | ({"blas": ", ".join(blas)} if blas else {}),
    )


def describe_gpu(device: int, host: str, versions: dict[str, str]) -> MachineRecord:
    gpu = describe_device(device)
    return MachineRecord(
        type="gpu",
        host=host,
        hardware={
            "name": gpu.name,
            "uuid": gpu.uuid,
            "compute_capability": "{}.{}".format(*gpu.compute_capability),
            "multiprocessors": gpu.multiprocessors,
            "l2_nbytes": gpu.l2_nbytes,
            "memory_nbytes": gpu.memory_nbytes,
        },
        versions=_own_versions()
        | versions
        | cuda_versions()
        | library_versions()
        | {"kernels": templates_version()},
    )


def _own_versions() -> dict[str, str]:
    return {"ape": ape.__version__, "python": platform.python_version()}


def _processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
