"""Measured points joined by straight lines. Every interpolation in ape is this one."""

from bisect import bisect_left
from collections.abc import Sequence
from operator import itemgetter

Points = Sequence[tuple[float, float]]  # in rising order of their first number


def interpolate(points: Points, x: float) -> float:
    """The curve's value at `x`. Beyond either end it is that end's value; with no points it is 0.

    >>> [interpolate([(0, 0), (1, 4), (3, 6)], x) for x in (0, 0.5, 2, 9)]
    [0, 2.0, 5.0, 6]
    """
    if not points:
        return 0.0
    index = bisect_left(points, x, key=itemgetter(0))
    if index in (0, len(points)):
        return points[max(index - 1, 0)][1]
    (x0, y0), (x1, y1) = points[index - 1], points[index]
    share = (x - x0) / (x1 - x0)
    return (1 - share) * y0 + share * y1


def seconds_to_move(points: Points, nbytes: float) -> float:
    """`interpolate` for times by size. Beyond the largest size, bytes move at that size's rate.

    >>> [seconds_to_move([(8, 1.0), (16, 3.0)], nbytes) for nbytes in (0, 12, 32)]
    [1.0, 2.0, 6.0]
    """
    return interpolate(points, nbytes) * max(nbytes / points[-1][0], 1.0)
