"""How much longer a step takes after other work has cooled the host's caches."""

import statistics
from collections.abc import Callable
from time import perf_counter

import numpy as np

from ape.costs.overheads import Curve

_WARM_TRIPS, _COOLED_TRIPS = 100, 17
_COOLING_NBYTES = (0, 1 << 17, 1 << 19, 1 << 21, 1 << 23, 1 << 24)


def chill_curve(trip: Callable[[], float]) -> Curve:
    """From the other work's time to the extra time. `trip` takes the step, and gives its time."""
    warm, curve = statistics.median(trip() for _ in range(_WARM_TRIPS)), [(0.0, 0.0)]
    for nbytes in _COOLING_NBYTES:
        large = np.ones(nbytes // 8)
        rows = [(_other_work(large), trip()) for _ in range(_COOLED_TRIPS)]
        cooling, cold = map(statistics.median, zip(*rows, strict=True))
        if cooling > curve[-1][0]:
            curve.append((cooling, max(cold - warm, curve[-1][1])))
    return tuple(curve)


def _other_work(large: np.ndarray) -> float:
    """Like a few nodes on the CPU: many different calls, and a pass over some memory."""
    start, small = perf_counter(), np.eye(3)
    with np.errstate(all="ignore"):
        mixed = np.where(small > 0, np.exp(small), np.broadcast_to(small[0], (3, 3)))
        mixed.T.reshape(-1)[[0, 4]].sum()
        np.log1p(mixed).max(0)
        np.multiply(large + 1, large)
    return perf_counter() - start
