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
from ape.timings.links.sizes import SizeSampler, point_of, with_contention
from apecore.api.execution import BlockUpload, current_everywhere
from apecore.api.timing import RULE, byte_pattern, collect

METHOD = "host clock, to completion, through pinned memory"
BLOCK_METHOD = "host clock, to completion, from pinned memory"
BLOCK_SIZES = (BULKY_COPY_NBYTES, 64 << 20)

# A call moves several values, so it doesn't find the last one's memory in the core's own cache.
_MOST_VALUES, _MOST_NBYTES = 4, 32 << 20

Trip = tuple[Callable[[], None], Callable[[], None]]  # starting a copy, and waiting for it


def copies(
    device: int, upward: bool, sizes: SizeSampler, arrays: ArrayBackend, guard: ContentionGuard
) -> Iterator[Point]:
    def measure(nbytes: int) -> Point:
        return with_contention(guard.measure(partial(_point, device, upward, arrays, nbytes)))

    with apecore.use_device(device):
        arrays.to_gpu(arrays.from_array(byte_pattern(1), "uint8"))  # or say why the library can't
        yield from sizes(measure)


def block_uploads(device: int, guard: ContentionGuard) -> Iterator[Point]:
    with apecore.use_device(device):
        for nbytes in BLOCK_SIZES:
            yield with_contention(guard.measure(partial(_block_point, nbytes)))


def _block_point(nbytes: int) -> Point:
    stream, pattern = apecore.Stream(), byte_pattern(nbytes)
    target = apecore.device_array(nbytes, np.uint8, stream=stream)
    upload = BlockUpload(target, stream, apecore.Stream(blocking=False))
    upload.source[:] = pattern

    def start() -> None:
        upload.start()
        upload.wait()

    point = _timed(nbytes, lambda: (start, stream.synchronize))
    _check_arrived(target.copy_to_host(), pattern)
    return point if upload.is_pinned else replace(point, flags=(*point.flags, "unpinned"))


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
    turns = itertools.cycle(trips)

    def next_trip() -> Trip:
        trip, destination = next(turns)
        memory.values[destination] = None
        return trip

    point = _timed(nbytes, next_trip, untimed=len(trips))  # the first of each pins its buffer
    for _, destination in trips:
        arrived = arrays.as_array(memory.values[destination])
        _check_arrived(arrived.copy_to_host() if upward else arrived, pattern)
    gpu.close()
    return point


def _timed(nbytes: int, next_trip: Callable[[], Trip], untimed: int = 1) -> Point:
    starts = []

    def sample() -> float:
        start, wait = next_trip()
        begun = perf_counter()
        start()
        started = perf_counter()
        wait()
        ended = perf_counter()
        starts.append(started - begun)
        return ended - begun

    for _ in range(untimed):
        sample()
    samples, warnings = collect(sample, RULE.allowing(5, 0.1))
    timing = apecore.Timing(
        samples=samples, host_seconds=0, method=METHOD, warnings=tuple(warnings)
    )
    return replace(
        point_of(nbytes, timing), host_seconds=statistics.median(starts[-len(samples) :])
    )


def _check_arrived(arrived: np.ndarray, pattern: np.ndarray) -> None:
    if not np.array_equal(arrived, pattern):
        raise WorkerError(f"a copy of {pattern.nbytes:,} bytes arrived with other contents")
