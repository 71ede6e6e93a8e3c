"""A length, stride or operation count at another setting, by the formula that its values fit."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import NamedTuple

from ape.costs.curves import interpolate
from ape.costs.sweeps.growth import is_superlinear, time_at

KnownCounts = tuple[tuple[float, float], ...]  # a setting and the count there, in rising order

_POWERS = (1, 2, 3, -1)
_LARGEST_OFFSET = 2  # that two points alone are trusted for, as in `tokens - 1` or `patches + 1`


class Derived(NamedTuple):
    value: int
    exact: bool


@lru_cache(maxsize=4096)
def count_at(known: KnownCounts, setting: float) -> Derived:
    """The count at `setting`. If no formula fits and gives a whole number, it is not exact.

    >>> count_at(((128, 16384), (1024, 1048576)), 500)  # tokens²
    Derived(value=250000, exact=True)
    >>> count_at(((128, 65), (256, 257)), 192)  # (side / 16)² + 1
    Derived(value=145, exact=True)
    >>> count_at(((128, 128), (1024, 512)), 500)  # min(tokens, 512)
    Derived(value=287, exact=False)
    """
    below = [point for point in known if point[0] < setting][-1:]
    around = below + [point for point in known if point[0] >= setting][: 2 - len(below)]
    if around[0][1] == around[-1][1]:
        return Derived(round(around[0][1]), exact=len(around) > 1)
    # A formula may hold only on one side of a threshold, so far points are given up if need be.
    for size in range(len(known), 1, -1):
        for points in combinations(known, size):
            if set(around) <= set(points):
                exact = [(Fraction(x), Fraction(y)) for x, y in points]
                for value in _by_formulas(exact, Fraction(setting)):
                    if value >= 0:
                        return Derived(round(value), value.denominator == 1)
    curved = is_superlinear(*around)
    guess = time_at(known, setting).value if curved else interpolate(known, setting)
    return Derived(round(guess), exact=False)


def _by_formulas(points: list[tuple[Fraction, Fraction]], x: Fraction) -> Iterator[Fraction]:
    """The value by each formula that the points confirm, the simplest first."""
    (x0, y0), (x1, y1) = points[0], points[-1]
    fits = []
    for power in _POWERS:
        if (power < 0 and min(x0, x) * x1 <= 0) or x0**power == x1**power:
            continue
        scale = (y1 - y0) / (x1**power - x0**power)
        offset = y0 - scale * x0**power
        if len(points) > 2:
            confirmed = all(scale * a**power + offset == b for a, b in points)
        else:  # any formula of two numbers passes through two points
            shifted = power == 1 and scale.denominator == (offset / scale).denominator == 1
            confirmed = shifted or (offset.denominator == 1 and abs(offset) <= _LARGEST_OFFSET)
        if confirmed:
            fits.append((abs(offset), scale * x**power + offset))
    yield from (value for _, value in sorted(fits))
    for shift in (1, -1):  # a triangle, as in causal attention
        scale = y1 / (x1 * (x1 + shift)) if x1 * (x1 + shift) else Fraction(0)
        if all(scale * a * (a + shift) == b for a, b in points):
            yield scale * x * (x + shift)
    if len(points) > 2:  # a quadratic, which a fourth point or the origin must confirm
        check = points[3] if len(points) > 3 else (Fraction(0), Fraction(0))
        if (len(points) > 3 or x0 > 0) and _on_polynomial(points[:3], check[0]) == check[1]:
            yield _on_polynomial(points[:3], x)


def _on_polynomial(points: list[tuple[Fraction, Fraction]], x: Fraction) -> Fraction:
    terms = (y * prod((x - b) / (a - b) for b, _ in points if b != a) for a, y in points)
    return sum(terms, Fraction(0))
