"""What a host's GPU steps cost beyond their usual time, once other work has cooled its caches.

Queueing a copy takes 4 µs straight after another, and ten times that after a large product.
"""

from bisect import bisect_left
from collections.abc import Hashable, Sequence

Curve = Sequence[tuple[float, float]]  # (the other work's seconds, the extra seconds), from (0, 0)


def chills(work: Sequence[tuple[Hashable, float, Curve]]) -> list[float]:
    """`work` has each step's kind, its time on the host, and its curve if it has one.

    What counts is the work since the last step of the same kind, which may be in the call before.
    """
    now, last = sum(seconds for _, seconds, _ in work), {}
    elapsed = 0.0
    for kind, seconds, _ in work:
        last[kind] = elapsed
        elapsed += seconds
    extras = []
    for kind, seconds, curve in work:
        # A step was timed after others like it, so that much cooling is in its time already.
        extra = _on(curve, now - last[kind]) - _on(curve, seconds) if curve else 0.0
        extras.append(max(extra, 0.0))
        last[kind] = now
        now += seconds
    return extras


def _on(curve: Curve, seconds: float) -> float:
    """
    >>> [_on([(0, 0), (1, 4), (3, 6)], seconds) for seconds in (0, 0.5, 2, 9)]
    [0, 2.0, 5.0, 6]
    """
    index = bisect_left(curve, seconds, key=lambda point: point[0])
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1]
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y0 + (y1 - y0) * (seconds - x0) / (x1 - x0)
