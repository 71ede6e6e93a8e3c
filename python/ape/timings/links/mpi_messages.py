"""Timing one direction of an MPI link, with the runtime's own messages. This runs in its ranks.

Their clocks can't be compared, so the sender times an array going out and an empty message coming
back, and takes off half the round trip of two empty messages.
"""

import statistics
import zlib
from collections.abc import Iterator
from functools import partial
from time import perf_counter

import numpy as np
import psutil
from msgspec.structs import replace

import apecore
from ape.costs.links import Point
from ape.costs.overheads import Curve
from ape.errors import WorkerError
from ape.graph.protocols import ArrayBackend
from ape.runtime.executor import for_sending
from ape.scheduling.lowering.steps import BULKY_MESSAGE_NBYTES
from ape.timings.contention import ContentionGuard
from ape.timings.links.sizes import SizeSampler, point_of, with_contention
from ape.timings.overheads.cold_cache import cold_cache_curve
from ape.workers.mpi import mpi_library
from ape.workers.mpi.communicator import Communicator
from ape.workers.tuning import memory_kept
from apecore.api.timing import RULE, collect

METHOD = "round trip of a new array with an empty reply, less the reply"

_BATCH_NBYTES = 256 << 10  # smaller messages are timed several in a row
_LONGEST_BATCH = 16


def send_to(
    peer: int, sizes: SizeSampler, arrays: ArrayBackend, guard: ContentionGuard
) -> Iterator[Point]:
    def measure(nbytes: int) -> Point:
        one_way = partial(_one_way, peer, arrays, reply_seconds, nbytes)
        return with_contention(guard.measure(one_way))

    with memory_kept():
        reply_seconds = _round_trips(peer, arrays, 0).seconds / 2
        yield from sizes(measure)
    mpi_library.world().send(None, peer)


@mpi_library.ends_job_on_error
def answer(peer: int, arrays: ArrayBackend) -> None:
    """The receiver's side of `send_to`."""
    world, communicator = mpi_library.world(), Communicator()
    with memory_kept():
        while (nbytes := world.recv(source=peer, tag=0)) is not None:
            world.send(fits := _fits(nbytes), peer)
            if fits:
                arrived = None
                while count := world.recv(source=peer, tag=0):
                    world.send(None, peer)
                    for _ in range(count):
                        del arrived
                        arrived = communicator.receive("", peer)
                        communicator.send("", None, peer, bulky=False)
                    communicator.flush()
                world.send(_checksum(None if arrived is None else arrays.as_array(arrived)), peer)


def message_cold_cache_curve(arrays: ArrayBackend) -> Curve:
    """For either end of a message. The rank sends to itself, which takes both ends' code."""
    rank, communicator = mpi_library.world().rank, Communicator()
    data = arrays.from_array(_pattern(8), "uint8")

    def trip() -> float:
        start = perf_counter()
        communicator.send("", for_sending(arrays, data), rank, bulky=False)
        communicator.receive("", rank)
        communicator.flush()
        return (perf_counter() - start) / 2

    with memory_kept():
        return cold_cache_curve(trip)


def _one_way(peer: int, arrays: ArrayBackend, reply_seconds: float, nbytes: int) -> Point:
    trips = _round_trips(peer, arrays, nbytes)
    # The data can't have been quicker than the empty reply, even if that was timed in a bad moment.
    samples = tuple(max(trip - reply_seconds, trip / 2) for trip in trips.samples)
    timing = apecore.Timing(samples=samples, host_seconds=0, method=METHOD, warnings=trips.warnings)
    is_small = nbytes < BULKY_MESSAGE_NBYTES
    return replace(point_of(nbytes, timing), host_seconds=trips.host_seconds if is_small else None)


def _round_trips(peer: int, arrays: ArrayBackend, nbytes: int) -> apecore.Timing:
    world, communicator = mpi_library.world(), Communicator()
    if not _fits(nbytes):
        raise MemoryError
    world.send(nbytes, peer)
    if not world.recv(source=peer, tag=0):
        raise MemoryError
    count = min(max(_BATCH_NBYTES // (nbytes or 1), 1), _LONGEST_BATCH)
    patterns = [_pattern(nbytes) for _ in range(count if nbytes else 0)]
    values = [arrays.from_array(pattern, "uint8") for pattern in patterns] or [None] * count
    bulky, sending = nbytes >= BULKY_MESSAGE_NBYTES, []

    def sample() -> float:
        for pattern in patterns:  # as if just computed; else the receiver's cache still has a copy
            np.invert(pattern, out=pattern)
        world.send(count, peer)
        world.recv(source=peer, tag=0)  # the receiver is ready
        start = perf_counter()
        for data in values:
            begun = perf_counter()
            communicator.send("", data if data is None else for_sending(arrays, data), peer, bulky)
            sending.append(perf_counter() - begun)
            communicator.receive("", peer)
        seconds = perf_counter() - start
        communicator.flush()
        return seconds / count

    samples, warnings = collect(sample, RULE.allowing(5, 0.1))
    world.send(0, peer)
    if world.recv(source=peer, tag=0) != _checksum(patterns[-1] if patterns else None):
        raise WorkerError(
            f"a message of {nbytes:,} bytes arrived with other contents than were sent"
        )
    host = statistics.median(sending)
    return apecore.Timing(
        samples=samples, host_seconds=host, method=METHOD, warnings=tuple(warnings)
    )


def _fits(nbytes: int) -> bool:
    """Both ends may be on this host."""
    return 2.5 * nbytes < psutil.virtual_memory().available


def _pattern(nbytes: int) -> np.ndarray:
    """Noise, so that neither a misplaced chunk nor a link that compresses goes unnoticed."""
    return np.random.SFC64(nbytes).random_raw(nbytes // 8 + 1).view(np.uint8)[:nbytes]


def _checksum(data: np.ndarray | None) -> int:
    return 0 if data is None else zlib.crc32(data.data)
