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

Coordinates = tuple[float, float]
Arrow = tuple[int, int, Hashable]  # long arrows from one box run together if they are of one kind


@dataclass(frozen=True)
class Arrangement:
    width: float
    height: float
    boxes: list[Coordinates]  # the middle of each one's top side
    arrows: list[list[Coordinates]]  # at its source, each layer that it crosses, and its target


def lay_out(count: int, arrows: Sequence[Arrow]) -> Arrangement:
    """Lay out `count` boxes, numbered in topological order, by Sugiyama's method."""
    depths = _depths(count, arrows)
    bends: dict[tuple[int, Hashable, int], int] = {}
    routes = []
    for source, target, kind in arrows:
        crossed = range(depths[source] + 1, depths[target])
        vertices = (bends.setdefault((source, kind, at), count + len(bends)) for at in crossed)
        routes.append([source, *vertices, target])
    depths += [depth for _, _, depth in bends]
    widths = [BOX_WIDTH] * count + [_BEND_WIDTH] * len(bends)
    layers: list[list[int]] = [[] for _ in range(max(depths, default=0) + 1)]
    for vertex, depth in enumerate(depths):
        layers[depth].append(vertex)
    xs = _x_positions(layers, widths, {segment for route in routes for segment in pairwise(route)})
    left = min((x - widths[vertex] / 2 for vertex, x in xs.items()), default=0) - _GAP
    right = max((x + widths[vertex] / 2 for vertex, x in xs.items()), default=0) + _GAP
    positions = [
        (xs[vertex] - left, _GAP + depth * _LAYER_HEIGHT) for vertex, depth in enumerate(depths)
    ]
    return Arrangement(
        right - left,
        (len(layers) - 1) * _LAYER_HEIGHT + BOX_HEIGHT + 2 * _GAP,
        positions[:count],
        [[positions[vertex] for vertex in route] for route in routes],
    )


def _depths(count: int, arrows: Sequence[Arrow]) -> list[int]:
    """Each box's layer: the highest possible, or lower if that shortens the arrows."""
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


def _x_positions(
    layers: list[list[int]], widths: list[int], segments: set[tuple[int, int]]
) -> dict[int, float]:
    """Each vertex's x, by sweeps that move it towards its neighbours in the previous layer."""
    above, below = defaultdict(list), defaultdict(list)
    for upper, lower in sorted(segments):
        above[lower].append(upper)
        below[upper].append(lower)
    xs: dict[int, float] = {}
    for layer in layers:
        xs |= _without_overlap(dict.fromkeys(layer, 0.0), widths)
    for order, neighbours in [(layers, above), (layers[::-1], below)] * _SWEEPS + [(layers, above)]:
        for layer in order:
            targets = {
                vertex: fmean([xs[n] for n in neighbours[vertex] or [vertex]]) for vertex in layer
            }
            xs |= _without_overlap(targets, widths)
    return xs


def _without_overlap(targets: dict[int, float], widths: list[int]) -> dict[int, float]:
    """The x positions nearest to `targets` that don't overlap, by pooling adjacent violators."""
    vertices = sorted(targets, key=targets.__getitem__)
    gaps = ((widths[a] + widths[b]) / 2 + _GAP for a, b in pairwise(vertices))
    offsets = list(accumulate(gaps, initial=0.0))
    pools: list[tuple[float, int]] = []
    for vertex, offset in zip(vertices, offsets, strict=False):
        total, size = targets[vertex] - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / size:
            more, others = pools.pop()
            total, size = total + more, size + others
        pools.append((total, size))
    shifts = (total / size for total, size in pools for _ in range(size))
    return {
        vertex: x + offset for vertex, x, offset in zip(vertices, shifts, offsets, strict=False)
    }
