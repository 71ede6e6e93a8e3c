"""What a link costs: the measured points, and a model that passes through them."""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise

from msgspec.structs import replace

from ape.cluster.topology import LinkType
from ape.costs.curves import Points, seconds_to_move
from ape.costs.records import Flag, Seconds
from ape.errors import InputError
from ape.graph.record import Count, Record
from ape.graph.routes import Ends


class Point(Record, frozen=True):
    nbytes: Count
    seconds: Seconds
    spread_seconds: Seconds
    samples: Count
    warnings: tuple[str, ...] = ()
    age_seconds: Seconds | None = None  # if it came from the cache, how old it was then
    host_seconds: Seconds | None = None  # the part for which it keeps its host busy, if not all
    flags: tuple[Flag, ...] = ()


class Link(Record, frozen=True, kw_only=True, dict=True, gc=True):
    """One direction between two machines. With no points, `reason` says what went wrong.

    `same_as` names the link that was measured in this one's place. A file holds the points once.
    """

    source: str
    destination: str
    type: LinkType
    method: str = ""
    points: tuple[Point, ...] = ()
    reason: str | None = None
    same_as: Ends | None = None

    def __post_init__(self) -> None:
        if self.same_as is None and bool(self.points) == (self.reason is not None):
            raise ValueError("a link needs either `points` or a `reason`")
        if any(a.nbytes >= b.nbytes for a, b in pairwise(self.points)):
            raise ValueError("a link's points must be in order of size, with no size twice")
        if self.points and not self.points[-1].nbytes:
            raise ValueError("a link needs a point of at least one byte")

    def seconds(self, nbytes: float) -> float:
        """Straight lines join the points, because a single line misses protocol steps badly.

        Below the first point a transfer costs that point's time. Beyond the last it moves at that
        point's rate. Neither can be negative.

        >>> points = (Point(8, 1.0, 0, 9), Point(16, 3.0, 0, 9))
        >>> link = Link(source="a", destination="b", type="mpi", points=points)
        >>> [link.seconds(nbytes) for nbytes in (0, 12, 32)]
        [1.0, 2.0, 6.0]
        """
        return _on(self._whole, nbytes)

    def host_seconds(self, nbytes: float) -> float:
        """The part of that for which the sender, or a GPU's host, can do nothing else."""
        return _on(self._busy, nbytes)

    @cached_property
    def _whole(self) -> Points:
        return [(point.nbytes, point.seconds) for point in self.points]

    @cached_property
    def _busy(self) -> Points:
        return [
            (p.nbytes, p.seconds if p.host_seconds is None else min(p.host_seconds, p.seconds))
            for p in self.points
        ]


class GpuTransfer(Record, frozen=True, kw_only=True):
    """One method of moving data to, from or within a GPU, at a tiny size and a large one."""

    machine: str
    direction: str
    memory: str | None = None
    peer: str | None = None
    points: tuple[Point, ...] = ()
    latency_seconds: Seconds | None = None
    bytes_per_second: float | None = None
    reason: str | None = None


def by_ends(links: Iterable[Link]) -> dict[Ends, Link]:
    """Each link with its points, even if it was measured as another."""
    listed = {(link.source, link.destination): link for link in links}

    def filled(link: Link) -> Link:
        if link.same_as is None:
            return link
        twin = listed[link.same_as]
        return replace(link, method=twin.method, points=twin.points, reason=twin.reason)

    return {ends: filled(link) for ends, link in listed.items()}


def check_size(nbytes: float) -> None:
    if not 0 <= nbytes < math.inf:
        raise InputError(f"a transfer's size must be 0 bytes or more, not {nbytes}")


def _on(points: Points, nbytes: float) -> float:
    check_size(nbytes)
    return seconds_to_move(points, nbytes) if points else math.inf
