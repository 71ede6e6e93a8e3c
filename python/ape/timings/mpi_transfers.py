"""Timing one direction of an MPI link. This runs in the ranks at its two ends.

Their clocks can't be compared, so the sender times the data going out and an empty message coming
back, and takes off half the round trip of two empty messages.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np
import psutil

import apecore
from ape.costs.links import Point
from ape.errors import WorkerError
from ape.timings.curves import Sizes, point_of
from ape.workers import mpi
from apecore.timer.stopping import Rule, collect

METHOD = "round trip with an empty reply, less the reply"

_NOTHING = memoryview(bytearray())
_RULE = Rule(
    tolerance=0.02, resolution_seconds=5e-8, min_samples=5, max_seconds=0.1, min_seconds=0.01
)
_BATCH_NBYTES = 256 << 10  # smaller messages are timed several in a row
_LONGEST_BATCH = 16


def send_to(peer: int, sizes: Sizes) -> Iterator[Point]:
    reply_seconds = _round_trips(peer, 0).seconds / 2
    yield from sizes(partial(_one_way, peer, reply_seconds))
    mpi.world().send(None, peer)


def answer(peer: int) -> None:
    """The receiver's side of `send_to`."""
    world = mpi.world()
    while (nbytes := world.recv(source=peer)) is not None:
        world.send(fits := _fits(nbytes), peer)
        if fits:
            arrived = np.zeros(nbytes, np.uint8).data
            while count := world.recv(source=peer):
                mpi.send(_NOTHING, peer)
                for _ in range(count):
                    mpi.receive(arrived, peer)
                    mpi.send(_NOTHING, peer)
            world.send(zlib.crc32(arrived), peer)
            del arrived


def _one_way(peer: int, reply_seconds: float, nbytes: int) -> Point:
    trips = _round_trips(peer, nbytes)
    # The data can't have been quicker than the empty reply, even if that was timed in a bad moment.
    samples = tuple(max(trip - reply_seconds, trip / 2) for trip in trips.samples)
    return point_of(nbytes, replace(trips, samples=samples))


def _round_trips(peer: int, nbytes: int) -> apecore.Timing:
    world = mpi.world()
    if not _fits(nbytes):
        raise MemoryError
    world.send(nbytes, peer)
    if not world.recv(source=peer):
        raise MemoryError
    data = _pattern(nbytes)
    count = min(max(_BATCH_NBYTES // (nbytes or 1), 1), _LONGEST_BATCH)

    def sample() -> float:
        world.send(count, peer)
        mpi.receive(_NOTHING, peer)  # the receiver is ready
        start = perf_counter()
        for _ in range(count):
            mpi.send(data, peer)
            mpi.receive(_NOTHING, peer)
        return (perf_counter() - start) / count

    samples, warnings = collect(sample, _RULE)
    world.send(0, peer)
    if world.recv(source=peer) != zlib.crc32(data):
        raise WorkerError(
            f"a message of {nbytes:,} bytes arrived with other contents than were sent"
        )
    return apecore.Timing(samples=samples, host_seconds=0, method=METHOD, warnings=tuple(warnings))


def _fits(nbytes: int) -> bool:
    """Both ends may be on this host."""
    return 2.5 * nbytes < psutil.virtual_memory().available


def _pattern(nbytes: int) -> memoryview:
    """Noise, so that neither a misplaced chunk nor a link that compresses goes unnoticed."""
    return np.random.SFC64(nbytes).random_raw(nbytes // 8 + 1).view(np.uint8)[:nbytes].data
