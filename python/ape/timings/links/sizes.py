"""Choosing the sizes at which to measure a link. Nothing here touches hardware."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, pairwise, repeat

from msgspec.structs import replace

import apecore
from ape.costs.links import Point
from ape.timings.contention import Checked

# Given a function that measures one size, it chooses the sizes, as `trace` and `exactly` do.
SizeSampler = Callable[[Callable[[int], Point]], Iterable[Point]]

_Phase = Callable[[Callable[[int], Point], Mapping[int, Point]], Iterator[Point]]

_SMALLEST_NBYTES = 8
_USUALLY_UP_TO_NBYTES = 64 << 20  # well into the range where bandwidth is all that matters
_BANDWIDTH_BOUND_SECONDS = 0.2  # a slow link gets there sooner
_LONGEST_SECONDS = 10  # past this, even the graph's own sizes are extrapolated

_STEP = 0.1  # a bend of this share of the time is worth another point
_NARROWEST = 1 / 16  # of the size
_MOST_REFINEMENTS = 20

_QUICK_SECONDS = 0.002
_UNSTEADY = f"noisy: no two of three sweeps agreed to within {_STEP:.0%}"


def size_grid(largest_nbytes: int) -> list[int]:
    """Doubling sizes, up to the largest value that may be sent.

    >>> sizes = size_grid(100 << 20)
    >>> sizes[:3], [size >> 20 for size in sizes[-3:]]
    ([8, 16, 32], [32, 64, 100])
    """
    top = max(largest_nbytes, _USUALLY_UP_TO_NBYTES)
    doublings = ((top - 1) // _SMALLEST_NBYTES).bit_length()
    return [*(_SMALLEST_NBYTES << doubling for doubling in range(doublings)), top]


def trace(
    measure: Callable[[int], Point], largest_nbytes: int, known: Iterable[Point] = ()
) -> Iterator[Point]:
    """The points that `known` lacks: the grid, and then more wherever the curve steps.

    A size may be given again, with a better point than before.
    """
    points = {point.nbytes: point for point in known}
    # A revisit can show a new step, so refining goes on until the curve asks for no more.
    grid: _Phase = partial(_grid, largest_nbytes=largest_nbytes)
    for phase in chain([grid], repeat(_refinements)):
        new = []
        for point in phase(measure, points):
            points[point.nbytes] = point
            new.append(point)
            yield point
        if phase is not grid and not new:
            return
        for point in _revisited(measure, new):
            points[point.nbytes] = point
            yield point


def exactly(sizes: Sequence[int]) -> SizeSampler:
    """One point for each of `sizes`, in their order."""

    def choose(measure: Callable[[int], Point]) -> list[Point]:
        points = {nbytes: measure(nbytes) for nbytes in sizes}
        points |= {point.nbytes: point for point in _revisited(measure, points.values())}
        return [points[nbytes] for nbytes in sizes]

    return choose


def point_of(nbytes: int, timing: apecore.Timing) -> Point:
    samples = len(timing.samples)
    return Point(nbytes, timing.seconds, timing.spread_seconds, samples, timing.warnings)


def with_contention(checked: Checked[Point]) -> Point:
    point = checked.result
    warnings, flags = (*checked.warnings, *point.warnings), (*checked.flags, *point.flags)
    return replace(point, warnings=warnings, flags=flags)


def _grid(
    measure: Callable[[int], Point], points: Mapping[int, Point], largest_nbytes: int
) -> Iterator[Point]:
    for nbytes in size_grid(largest_nbytes):
        if nbytes not in points:
            if _is_off_grid(nbytes) and max(points) > nbytes:
                return
            try:
                yield measure(nbytes)
            except MemoryError:
                if not points:
                    raise
                return  # a value that doesn't fit can't be sent either
        enough = _BANDWIDTH_BOUND_SECONDS if nbytes >= largest_nbytes else _LONGEST_SECONDS
        if points[nbytes].seconds > enough:
            return


def _refinements(measure: Callable[[int], Point], points: Mapping[int, Point]) -> Iterator[Point]:
    while sum(map(_is_off_grid, points)) < _MOST_REFINEMENTS:
        if (middle := _middle_of_worst_step([points[n] for n in sorted(points)])) is None:
            return
        yield measure(middle)


def _revisited(measure: Callable[[int], Point], points: Iterable[Point]) -> Iterator[Point]:
    """Measure each quick size in two more sweeps, and give the middle result of the three.

    One visit takes milliseconds, and a host's speed wanders over longer than that.
    """
    first = [point for point in points if point.seconds < _QUICK_SECONDS]
    sweeps = [[measure(point.nbytes) for point in first] for _ in range(2)]
    for visits in zip(first, *sweeps, strict=True):
        low, middle, high = sorted(visits, key=lambda point: point.seconds)
        spread = max(middle.spread_seconds, (high.seconds - low.seconds) / 2)
        nearest = min(middle.seconds - low.seconds, high.seconds - middle.seconds)
        unsteady = nearest > _STEP * middle.seconds and not middle.flags
        warnings = (_UNSTEADY,) if unsteady else middle.warnings
        samples = sum(visit.samples for visit in visits)
        yield replace(middle, spread_seconds=spread, samples=samples, warnings=warnings)


def _is_off_grid(nbytes: int) -> bool:
    return nbytes.bit_count() > 1


def _middle_of_worst_step(points: Sequence[Point]) -> int | None:
    steps = {
        (below.nbytes + above.nbytes) // 2: _step_between(points, index)
        for index, (below, above) in enumerate(pairwise(points))
        if above.nbytes - below.nbytes > max(_NARROWEST * below.nbytes, _SMALLEST_NBYTES)
    }
    worst = max(steps, key=steps.__getitem__, default=None)
    return worst if worst is not None and steps[worst] > _STEP else None


def _step_between(points: Sequence[Point], index: int) -> float:
    """How far both neighbouring lines, if extended, would miss the far end of this interval.

    Next to a step, only one of them misses. What noise could explain doesn't count.
    """
    below, above = points[index], points[index + 1]
    misses = [_miss(points[index - 1], below, above)] if index else []
    if index + 2 < len(points):
        misses.append(_miss(points[index + 2], above, below))
    noise = (below.spread_seconds + above.spread_seconds) / 2
    return (min(misses, default=0.0) - noise) / max(below.seconds, above.seconds, 1e-9)


def _miss(first: Point, second: Point, target: Point) -> float:
    slope = (second.seconds - first.seconds) / (second.nbytes - first.nbytes)
    return abs(second.seconds + slope * (target.nbytes - second.nbytes) - target.seconds)
