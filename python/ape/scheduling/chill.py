"""What a host's GPU steps cost beyond their usual time, once other work has cooled its caches.

Queueing a copy takes 4 µs straight after another, and ten times that after a large product.
"""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ape.costs.records import Overheads

# Steps of one kind share their code, which the last of them has warmed. Each also has buffers and
# driver records of its own, which have cooled for a whole call. This is the second's share.
_OWN_SHARE = 1 / 3
# How many of an upload's bytes suffer, by its size. A large one has threads enough to hide the
# misses, and was as cold when its link was measured.
_COLD_NBYTES = ((0, 0), (3 << 19, 3 << 19), (4 << 20, 3 << 19), (8 << 20, 0))


class Work(NamedTuple):
    """A step as the host's caches see it. Only a GPU's steps have `overheads`."""

    seconds: float
    kind: Hashable = None
    overheads: Overheads | None = None
    uploaded_nbytes: int = 0


def chills(steps: Sequence[Work]) -> list[float]:
    """The extra seconds for each step, in a call that follows others like it."""
    last, now = {}, 0.0
    for step in steps:
        last[step.kind] = now
        now += step.seconds
    whole, extras = now, []
    for seconds, kind, overheads, nbytes in steps:
        extra = 0.0
        if overheads and (curve := overheads.chill):
            shared, own = _on(curve, now - last[kind]), _on(curve, whole)
            # A step was timed after others like it, so that much cooling is in its time already.
            extra = max(shared + _OWN_SHARE * (own - shared) - _on(curve, seconds), 0.0)
            coldness = own / curve[-1][1] if own else 0.0
            extra += coldness * overheads.chill_per_byte * _on(_COLD_NBYTES, nbytes)
        extras.append(extra)
        last[kind] = now
        now += seconds
    return extras


def _on(curve: Sequence[tuple[float, float]], x: float) -> float:
    """
    >>> [_on([(0, 0), (1, 4), (3, 6)], x) for x in (0, 0.5, 2, 9)]
    [0, 2.0, 5.0, 6]
    """
    index = bisect_left(curve, x, key=lambda point: point[0])
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1]
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
