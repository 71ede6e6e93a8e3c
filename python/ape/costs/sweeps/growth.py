"""A time between two measured amounts of work, and how far off it may be."""

import math
from bisect import bisect_left
from typing import NamedTuple

from ape.costs.curves import Points, interpolate

_NOISE = 0.05  # a bend of less than this share of the time is ignored
_SUPERLINEAR = 1.1  # and so is time that outgrows work by less than this factor


class Guess(NamedTuple):
    value: float
    doubt: float  # how far the curve may bend or step away from a straight line there


def time_at(points: Points, work: float) -> Guess:
    """The time for `work`, from the two points around it and the next one on either side.

    A node takes a fixed time until its work fills the machine, and then a time in proportion. A
    straight line across that bend is too high, and the neighbouring lines, extended until they
    meet, are too low. The guess lies between. Where the three lines agree, it is exact:

    >>> time_at([(1, 12.0), (2, 14.0), (6, 22.0), (8, 26.0)], 4)
    Guess(value=18.0, doubt=0.0)
    >>> time_at([(1, 4.0), (2, 4.0), (8, 8.0), (16, 16.0)], 5)
    Guess(value=5.65, doubt=1.0)

    A time that grows faster than its work follows a power law.

    >>> round(time_at([(2, 8.0), (8, 512.0)], 4).value)
    64
    """
    index = bisect_left([x for x, _ in points], work)
    if index in (0, len(points)) or points[index][0] == work:
        return Guess(interpolate(points, work), 0.0)
    below, above = points[index - 1], points[index]
    before, after = points[max(index - 2, 0) : index - 1], points[index + 1 : index + 2]
    straight = interpolate(points, work)
    if is_superlinear(below, above):
        power = _on_power_law(below, above, work)
        sides = [*((p, below) for p in before), *((above, p) for p in after)]
        others = [_on_power_law(*ends, work) for ends in sides if min(map(min, ends)) > 0]
        return Guess(power, min(abs(other - power) for other in others or [straight]))
    # With no point to go by, the curve is flat on the left and in proportion on the right.
    left = _on_line(before[0], below, work) if before else below[1]
    right = _on_line(above, after[0] if after else (0.0, 0.0), work)
    bend = max((1 - _NOISE) * straight - max(left, right, min(below[1], above[1])), 0.0)
    return Guess(straight - bend / 2, min(abs(left - straight), abs(right - straight)))


def is_superlinear(below: tuple[float, float], above: tuple[float, float]) -> bool:
    return below[0] > 0 and above[1] * below[0] > _SUPERLINEAR * below[1] * above[0] > 0


def _on_line(one: tuple[float, float], other: tuple[float, float], x: float) -> float:
    return one[1] + (other[1] - one[1]) * (x - one[0]) / (other[0] - one[0])


def _on_power_law(one: tuple[float, float], other: tuple[float, float], x: float) -> float:
    logs = [(math.log(a), math.log(b)) for a, b in (one, other)]
    if logs[0][0] == logs[1][0]:
        return one[1]
    return math.exp(min(_on_line(logs[0], logs[1], math.log(x)), 700))
