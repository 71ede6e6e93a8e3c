"""Timing a GPU's link with the runtime's own copies. This runs in a worker."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import numpy as np
from msgspec.structs import replace

import apecore
from ape.costs.links import Point, values_in_turn
from ape.errors import WorkerError
from ape.frontends.numpy_arrays import NumpyArrays
from ape.runtime.actions import ValueTable
from ape.runtime.gpus import Gpu
from ape.scheduling.lowering.steps import BULKY_COPY_NBYTES, Copy, Slot
from ape.timings.links.sizes import Sizes, point_of
from apecore.api.timing import RULE, byte_pattern, collect

METHOD = "host clock, to completion, through a kept pinned buffer"

Trip = tuple[Callable[[], None], Callable[[], None]]  # starting a copy, and waiting for it


def copies(device: int, upward: bool, sizes: Sizes) -> Iterator[Point]:
    with apecore.use_device(device):
        yield from sizes(partial(_point, device, upward))


def _point(device: int, upward: bool, nbytes: int) -> Point:
    memory, pattern = ValueTable(), byte_pattern(nbytes)
    gpu = Gpu(device, NumpyArrays(), memory)
    ends = ("host", "gpu") if upward else ("gpu", "host")
    count = values_in_turn(nbytes)
    bulky = nbytes >= BULKY_COPY_NBYTES
    steps = [Copy(Slot(str(i), ends[0]), Slot(str(i), ends[1]), bulky) for i in range(count)]
    trips: list[tuple[Trip, int]] = []
    for step in steps:
        source, destination = memory.places((step.source, step.destination))
        with gpu.stream:
            memory.values[source] = pattern.copy() if upward else apecore.to_device(pattern)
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
        arrived = memory.values[destination]
        if not np.array_equal(arrived.copy_to_host() if upward else arrived, pattern):
            raise WorkerError(f"a copy of {nbytes:,} bytes arrived with other contents")
    gpu.close()
    timing = apecore.Timing(
        samples=samples, host_seconds=0, method=METHOD, warnings=tuple(warnings)
    )
    return replace(
        point_of(nbytes, timing), host_seconds=statistics.median(starts[-len(samples) :])
    )
