"""Gaussian process regression over a few hundred points, in plain Python."""

import math
import statistics
from collections.abc import Iterable, Sequence
from operator import mul
from typing import NamedTuple

Features = Sequence[float]

_NOISE = 0.15  # the variance of one reading, as a share of that of the smooth function


class Prediction(NamedTuple):
    value: float
    mean_error: float  # of the readings nearby, when each was predicted from those before it
    distance: float  # to the nearest reading


class Regression:
    """Two readings are correlated by `exp(-distance)`, so the caller scales the coordinates.

    >>> fitted = Regression([[x / 10] for x in range(31)], [x / 10 for x in range(31)])
    >>> round(fitted.at([1.55]).value, 2)
    1.55
    """

    def __init__(self, points: Sequence[Features], values: Sequence[float]) -> None:
        self._points, self._median = points, statistics.median(values)
        self._ranges = [(min(axis), max(axis)) for axis in zip(*points, strict=True)]
        factor = _cholesky(points)
        # Forward substitution predicts each value from those before it, which gives honest errors.
        solved: list[float] = []
        self._errors = []
        for row, value in zip(factor, values, strict=True):
            error = value - self._median - _dot(row, solved)
            self._errors.append(abs(error))
            solved.append(error / row[-1])
        for index, row in reversed(list(enumerate(factor))):
            weight = solved[index] = solved[index] / row[-1]
            solved[:index] = (x - weight * y for x, y in zip(solved, row[:-1], strict=False))
        self._weights = solved

    def at(self, point: Features) -> Prediction:
        """Beyond the readings' range, the value is that at its edge."""
        inside = [
            min(max(x, low), high) for x, (low, high) in zip(point, self._ranges, strict=True)
        ]
        distances = [math.dist(inside, each) for each in self._points]
        correlations = [math.exp(-distance) for distance in distances]
        nearness = [correlation**2 for correlation in correlations]
        return Prediction(
            self._median + _dot(correlations, self._weights),
            _dot(nearness, self._errors) / sum(nearness),
            min(distances) + math.dist(point, inside),
        )


def _cholesky(points: Sequence[Features]) -> list[list[float]]:
    """The rows of the lower factor of the readings' covariance."""
    factor: list[list[float]] = []
    for point in points:
        row: list[float] = []
        for earlier, above in zip(points, factor, strict=False):
            row.append((math.exp(-math.dist(point, earlier)) - _dot(row, above)) / above[-1])
        factor.append([*row, math.sqrt(1 + _NOISE - _dot(row, row))])
    return factor


def _dot(left: Iterable[float], right: Iterable[float]) -> float:
    """Over the shorter one's length."""
    return float(sum(map(mul, left, right)))
