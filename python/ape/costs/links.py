"""What a link costs: the measured points, and a model that passes through them."""

import math
from bisect import bisect_left
from itertools import pairwise

from ape.cluster.cluster import LinkType
from ape.costs.records import Count, Record, Seconds
from ape.errors import InputError


class Point(Record, frozen=True):
    nbytes: Count
    seconds: Seconds
    spread_seconds: Seconds
    samples: Count
    warnings: tuple[str, ...] = ()


class Link(Record, frozen=True, kw_only=True):
    """One direction between two machines. With no points, `reason` says what went wrong."""

    source: str
    destination: str
    type: LinkType
    method: str = ""
    points: tuple[Point, ...] = ()
    reason: str | None = None

    def __post_init__(self) -> None:
        if bool(self.points) == (self.reason is not None):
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
        check_size(nbytes)
        if not self.points:
            return math.inf
        index = bisect_left(self.points, nbytes, key=lambda point: point.nbytes)
        if index == 0:
            return self.points[0].seconds
        below = self.points[index - 1]
        if index == len(self.points):
            return below.seconds * nbytes / below.nbytes
        above = self.points[index]
        share = (nbytes - below.nbytes) / (above.nbytes - below.nbytes)
        return (1 - share) * below.seconds + share * above.seconds


def check_size(nbytes: float) -> None:
    if not 0 <= nbytes < math.inf:
        raise InputError(f"a transfer's size must be 0 bytes or more, not {nbytes}")
