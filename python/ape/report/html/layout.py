"""Placing a DAG in layers, from top to bottom, with few crossings."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

BOX_WIDTH, BOX_HEIGHT = 156, 40

_GAP = 16
_BEND_WIDTH = 0
_LAYER_HEIGHT = 68.0
_SWEEPS = 6

Spot = tuple[float, float]
Arrow = tuple[int, int, Hashable]  # long arrows from one box run together if they are of one kind


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    boxes: list[Spot]  # the middle of each one's top side
    arrows: list[list[Spot]]  # the same for its source, each layer that it crosses, and its target


def lay_out(count: int, arrows: Sequence[Arrow]) -> Layout:
    """Sugiyama's method. Boxes are numbered in topological order."""
    depths = _depths(count, arrows)
    bends: dict[tuple[int, Hashable, int], int] = {}
    routes = []
    for source, target, kind in arrows:
        crossed = range(depths[source] + 1, depths[target])
        stops = (bends.setdefault((source, kind, at), count + len(bends)) for at in crossed)
        routes.append([source, *stops, target])
    depths += [depth for _, _, depth in bends]
    widths = [BOX_WIDTH] * count + [_BEND_WIDTH] * len(bends)
    layers: list[list[int]] = [[] for _ in range(max(depths, default=0) + 1)]
    for stop, depth in enumerate(depths):
        layers[depth].append(stop)
    xs = _across(layers, widths, {hop for route in routes for hop in pairwise(route)})
    left = min((x - widths[stop] / 2 for stop, x in xs.items()), default=0) - _GAP
    right = max((x + widths[stop] / 2 for stop, x in xs.items()), default=0) + _GAP
    spots = [(xs[stop] - left, _GAP + depth * _LAYER_HEIGHT) for stop, depth in enumerate(depths)]
    return Layout(
        right - left,
        (len(layers) - 1) * _LAYER_HEIGHT + BOX_HEIGHT + 2 * _GAP,
        spots[:count],
        [[spots[stop] for stop in route] for route in routes],
    )


def _depths(count: int, arrows: Sequence[Arrow]) -> list[int]:
    """As early as possible; then a box sinks to its children if that shortens the arrows."""
    depths, parents = [0] * count, [0] * count
    children = defaultdict(list)
    for source, target in sorted(arrow[:2] for arrow in arrows):
        depths[target] = max(depths[target], depths[source] + 1)
        children[source].append(target)
        parents[target] += 1
    for box in reversed(range(count)):
        if children[box] and len(children[box]) >= parents[box]:
            depths[box] = min(depths[child] for child in children[box]) - 1
    return depths


def _across(
    layers: list[list[int]], widths: list[int], hops: set[tuple[int, int]]
) -> dict[int, float]:
    """Sweep down and up, drawing each stop towards its neighbours in the layer just swept."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in sorted(hops):
        above[lower].append(upper)
        below[upper].append(lower)
    xs: dict[int, float] = {}
    for layer in layers:
        xs |= _spaced(dict.fromkeys(layer, 0.0), widths)
    for order, neighbours in [(layers, above), (layers[::-1], below)] * _SWEEPS + [(layers, above)]:
        for layer in order:
            wishes = {stop: fmean([xs[n] for n in neighbours[stop] or [stop]]) for stop in layer}
            xs |= _spaced(wishes, widths)
    return xs


def _spaced(wishes: dict[int, float], widths: list[int]) -> dict[int, float]:
    """The places nearest to those wished for that don't overlap, by pooling adjacent violators."""
    stops = sorted(wishes, key=wishes.__getitem__)
    gaps = ((widths[a] + widths[b]) / 2 + _GAP for a, b in pairwise(stops))
    offsets = list(accumulate(gaps, initial=0.0))
    pools: list[tuple[float, int]] = []
    for stop, offset in zip(stops, offsets, strict=False):
        total, size = wishes[stop] - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / size:
            more, others = pools.pop()
            total, size = total + more, size + others
        pools.append((total, size))
    shifts = (total / size for total, size in pools for _ in range(size))
    return {stop: x + offset for stop, x, offset in zip(stops, shifts, offsets, strict=False)}
