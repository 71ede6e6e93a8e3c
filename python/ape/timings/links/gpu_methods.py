"""Comparing the ways to copy to, from and within a GPU."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

import apecore
from ape.costs.links import GpuTransfer, Point
from ape.timings.links.sizes import SizeSampler, point_of
from ape.timings.session import ProfilingSession
from ape.timings.stages import Stage, StageProgress
from apecore.api.timing import HOST_DIRECTIONS, MEMORIES

_LARGE_NBYTES = 128 << 20  # well beyond a GPU's L2 cache


def _copy(
    device: int, direction: str, memory: str, sizes: SizeSampler, peer: int | None = None
) -> Iterator[Point]:
    """In a worker."""

    def measure(nbytes: int) -> Point:
        return point_of(nbytes, apecore.measure_transfer(nbytes, direction, memory, peer=peer))

    with apecore.use_device(device):
        yield from sizes(measure)


def measure_gpu_methods(session: ProfilingSession) -> tuple[GpuTransfer, ...]:
    """The latency and bandwidth of every way to copy, on the first GPU of each group."""
    cluster = session.cluster
    results: dict[str, list[GpuTransfer]] = {
        name: [] for name in cluster.gpus if cluster.group_of(name)[0] == name
    }

    def work(gpu: str, step: StageProgress) -> None:
        methods = list(_methods(session, gpu))
        for done, method in enumerate(methods):
            step(f"{method.direction} {method.memory or ''}".strip(), done, len(methods))
            results[gpu].append(_measured(session, method))
        step("", len(methods), len(methods))

    session.run(Stage(gpu, session.needs(gpu), partial(work, gpu)) for gpu in results)
    return tuple(method for methods in results.values() for method in methods)


def _methods(session: ProfilingSession, gpu: str) -> Iterator[GpuTransfer]:
    cluster, method = session.cluster, partial(GpuTransfer, machine=gpu)
    for direction in HOST_DIRECTIONS:
        yield from (method(direction=direction, memory=memory) for memory in MEMORIES)
    yield method(direction="both", memory="pinned")
    yield method(direction="on_device")
    yield method(direction="ipc")
    own = cluster.machines[gpu]
    for name in cluster.gpus:
        if cluster.machines[name].host == own.host and cluster.machines[name].device != own.device:
            yield method(direction="peer", peer=name)


def _measured(session: ProfilingSession, method: GpuTransfer) -> GpuTransfer:
    machines, worker = session.cluster.machines, session.workers.of(method.machine)
    device, memory = machines[method.machine].device, method.memory or "pinned"
    peer = machines[method.peer].device if method.peer else None
    with worker.attempt() as attempt:
        tiny, large = worker.stream(_copy, device, method.direction, memory, _tiny_and_large, peer)
    if attempt.error:
        return replace(method, reason=str(attempt.error))
    rate = large.nbytes / large.seconds
    return replace(
        method, points=(tiny, large), latency_seconds=tiny.seconds, bytes_per_second=rate
    )


def _tiny_and_large(measure: Callable[[int], Point]) -> list[Point]:
    """One visit to each, because an IPC copy starts a process every time."""
    return [measure(8), measure(_LARGE_NBYTES)]
