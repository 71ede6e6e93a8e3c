"""Measuring a link over a grid of sizes."""

from collections.abc import Iterator

import apecore
from ape.cluster.cluster import LinkType
from ape.costs.links import Point

_SMALLEST_NBYTES = 8
_ALWAYS_UP_TO_NBYTES = 64 << 20  # well into the range where bandwidth is all that matters


def size_grid(largest_nbytes: int) -> list[int]:
    """Doubling sizes, up to the largest value that may be sent.

    >>> sizes = size_grid(100 << 20)
    >>> sizes[:3], [size >> 20 for size in sizes[-3:]]
    ([8, 16, 32], [32, 64, 100])
    """
    top = max(largest_nbytes, _ALWAYS_UP_TO_NBYTES)
    doublings = ((top - 1) // _SMALLEST_NBYTES).bit_length()
    return [*(_SMALLEST_NBYTES << doubling for doubling in range(doublings)), top]


def measure_gpu_link(device: int, link_type: LinkType, sizes: list[int]) -> Iterator[Point]:
    """In a worker: time the very calls that move an ordinary array in a run."""
    direction = "to_device" if link_type == "togpu" else "to_host"
    with apecore.use_device(device):
        for nbytes in sizes:
            try:
                timing = apecore.measure_transfer(nbytes, direction, memory="auto")
            except MemoryError:
                if nbytes == sizes[0]:
                    raise
                return  # a value that doesn't fit can't be sent either
            yield point_of(nbytes, timing)


def point_of(nbytes: int, timing: apecore.Timing) -> Point:
    samples = len(timing.samples)
    return Point(nbytes, timing.seconds, timing.spread_seconds, samples, timing.warnings)
