"""How much longer a step takes after other work has cooled the host's caches."""

import statistics
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np

from ape.costs.overheads import Curve
from apecore.api.timing import Rule, collect

_WARM, _COOLED = Rule.fixed(100), Rule.fixed(17)
_OTHER_WORK_NBYTES = (0, 1 << 17, 1 << 19, 1 << 21, 1 << 23, 1 << 24)


def cold_cache_curve(step: Callable[[], float]) -> Curve:
    """The step's extra time, by the time of the work before it. `step` returns its own time."""

    def after_other_work(large: np.ndarray) -> tuple[float, float]:
        return _other_work(large), step()

    warm, curve = statistics.median(collect(step, _WARM)[0]), [(0.0, 0.0)]
    for nbytes in _OTHER_WORK_NBYTES:
        rows, _ = collect(partial(after_other_work, np.ones(nbytes // 8)), _COOLED, key=sum)
        other, cold = map(statistics.median, zip(*rows, strict=True))
        if other > curve[-1][0]:
            curve.append((other, max(cold - warm, curve[-1][1])))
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
