"""Finding out what this host has."""

import platform
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import threadpoolctl

import ape
import apecore
from ape.cluster import cgroups
from ape.cluster.cluster import Cluster
from ape.costs.records import MachineRecord
from ape.errors import InputError
from ape.workers import environment
from apecore.api.hardware import cuda_versions, describe_device, library_versions, templates_version


def local_cluster(workers: int = 1) -> Cluster:
    """This host: CPU machines `local`, `worker2`, ..., and GPUs `local-gpu`, `local-2-gpu`, ...

    Several workers divide the cores between them, talk over MPI, and form one group.
    """
    if not isinstance(workers, int) or workers < 1:
        raise InputError(f"`workers` must be a whole number, 1 or more, not {workers!r}")
    threads = max(1, cgroups.core_count() // workers) if workers > 1 else None
    cpus = {worker_name(i): {"address": "localhost", "threads": threads} for i in range(workers)}
    gpus = gpu_machines("local", range(apecore.device_count()))
    return Cluster(cpus | gpus, machine_groups=[list(cpus)])


def worker_name(index: int) -> str:
    return f"worker{index + 1}" if index else "local"


def gpu_machines(host: str, devices: Iterable[int]) -> dict[str, dict[str, Any]]:
    return {
        f"{host}-{count}-gpu" if count > 1 else f"{host}-gpu": {
            "type": "gpu",
            "host": host,
            "device": device,
        }
        for count, device in enumerate(devices, 1)
    }


def devices_of(cluster: Cluster, host: str) -> dict[str, int]:
    """The CUDA device number of each GPU that the CPU machine `host` drives."""
    return {name: m.device for name, m in cluster.machines.items() if m.host == host}


def gpu_uuids() -> list[str]:
    return [describe_device(device).uuid for device in range(apecore.device_count())]


def describe_host(
    host: str, gpus: dict[str, int], versions: dict[str, str] | None = None
) -> dict[str, MachineRecord]:
    """This process's CPU, which is the machine `host`, and that machine's GPUs."""
    return {host: describe_cpu(versions or {})} | {
        name: describe_gpu(device, host, versions or {}) for name, device in gpus.items()
    }


def describe_cpu(versions: dict[str, str]) -> MachineRecord:
    """This process's CPU. `versions` are those of the libraries that will do the work."""
    cores = cgroups.core_count()
    pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    blas = sorted({f"{pool['internal_api']} {pool['version']}" for pool in pools})
    return MachineRecord(
        type="cpu",
        hardware={
            "name": _processor_name(),
            "hostname": socket.gethostname(),
            "cores": cores,
            "threads": max((pool["num_threads"] for pool in pools), default=cores),
            "memory_nbytes": cgroups.memory_nbytes(),
        },
        versions=_own_versions() | versions | ({"blas": ", ".join(blas)} if blas else {}),
        environment=environment.variables(environment.COMPUTING),
    )


def describe_gpu(device: int, host: str, versions: dict[str, str]) -> MachineRecord:
    if device >= (count := apecore.device_count()):
        why = apecore.why_no_device() or f"it has {count}, numbered from 0"
        raise InputError(f"{socket.gethostname()} has no GPU {device}: {why}")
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
        environment=environment.variables(environment.COMPUTING),
    )


def _own_versions() -> dict[str, str]:
    return {"ape": ape.__version__, "python": platform.python_version()}


def _processor_name() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
