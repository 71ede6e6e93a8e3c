"""Timing a GPU's link with the runtime's own copies. This runs in a worker."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np
from msgspec.structs import replace

import apecore
from ape.costs.links import Point
from ape.errors import WorkerError
from ape.graph.protocols import ArrayBackend
from ape.runtime.actions import ValueTable
from ape.runtime.gpus import Gpu
from ape.scheduling.lowering.steps import BULKY_COPY_NBYTES, Copy, Slot
from ape.timings.contention import ContentionGuard
from ape.timings.links.sizes import Sizes, point_of, with_contention
from apecore.api.execution import current_everywhere
from apecore.api.timing import RULE, byte_pattern, collect

METHOD = "host clock, to completion, through pinned memory"

# A call moves several values, so it doesn't find the last one's memory in the core's own cache.
_MOST_VALUES, _MOST_NBYTES = 4, 32 << 20

Trip = tuple[Callable[[], None], Callable[[], None]]  # starting a copy, and waiting for it


def copies(
    device: int, upward: bool, sizes: Sizes, arrays: ArrayBackend, guard: ContentionGuard
) -> Iterator[Point]:
    def measure(nbytes: int) -> Point:
        return with_contention(guard.measure(partial(_point, device, upward, arrays, nbytes)))

    with apecore.use_device(device):
        arrays.to_gpu(arrays.from_array(byte_pattern(1), "uint8"))  # or say why the library can't
        yield from sizes(measure)


def _point(device: int, upward: bool, arrays: ArrayBackend, nbytes: int) -> Point:
    memory, pattern = ValueTable(), byte_pattern(nbytes)
    gpu = Gpu(device, arrays, memory)
    ends = ("host", "gpu") if upward else ("gpu", "host")
    count = max(min(_MOST_VALUES, _MOST_NBYTES // max(nbytes, 1)), 1)
    bulky = nbytes >= BULKY_COPY_NBYTES
    steps = [Copy(Slot(str(i), ends[0]), Slot(str(i), ends[1]), bulky) for i in range(count)]
    trips: list[tuple[Trip, int]] = []
    for step in steps:
        source, destination = memory.places((step.source, step.destination))
        data = arrays.from_array(pattern.copy(), "uint8")
        with current_everywhere(gpu.stream):
            memory.values[source] = data if upward else arrays.to_gpu(data)
        if upward:
            trips.append(((gpu.upload(step), gpu.stream.synchronize), destination))
        else:
            trips.append(((gpu.download(step), gpu.finish(step.destination)), destination))
    turns, starts = itertools.cycle(trips), []

    def sample() -> float:
        (start, wait), destination = next(turns)
        memory.values[destination] = None
        begun = perf_counter()
        start()
        started = perf_counter()
        wait()
        ended = perf_counter()
        starts.append(started - begun)
        return ended - begun

    for _ in trips:  # the first of each pins its buffer
        sample()
    samples, warnings = collect(sample, RULE.allowing(5, 0.1))
    for _, destination in trips:
        arrived = arrays.as_array(memory.values[destination])
        if not np.array_equal(arrived.copy_to_host() if upward else arrived, pattern):
            raise WorkerError(f"a copy of {nbytes:,} bytes arrived with other contents")
    gpu.close()
    timing = apecore.Timing(
        samples=samples, host_seconds=0, method=METHOD, warnings=tuple(warnings)
    )
    return replace(
        point_of(nbytes, timing), host_seconds=statistics.median(starts[-len(samples) :])
    )
