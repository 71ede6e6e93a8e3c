"""Which readings of two profiles measure the same thing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ape.costs.comparing.verdicts import Reading
from ape.costs.links import Link, Point
from ape.costs.profile import Profile
from ape.costs.records import Cost, NodeRecord

Kind = Literal["cpu", "device", "launch", "link"]
Pair = tuple[Reading, Reading]

# Latency decides the first band of sizes, and bandwidth the last.
_BAND_STARTS = (0, 8 << 10, 1 << 20)


@dataclass(frozen=True)
class Matches:
    """One node stands for all that share its signature."""

    pairs: list[tuple[NodeRecord, NodeRecord]]
    vanished: list[NodeRecord]
    appeared: list[NodeRecord]


def match_nodes(old: Profile, new: Profile) -> Matches:
    """By signature, and then by name, op and shapes.

    Editing an op's code changes its signature, and a node that crashes has none to speak of.
    Those are just the nodes that must not drop out of a comparison.
    """
    before, after = _by_signature(old), _by_signature(new)
    pairs = [(before[key], node) for key, node in after.items() if key in before]
    left = {node.name: node for key, node in before.items() if key not in after}
    appeared = []
    for node in (node for key, node in after.items() if key not in before):
        if node.name in left and _look_alike(old, left[node.name], new, node):
            pairs.append((left.pop(node.name), node))
        else:
            appeared.append(node)
    return Matches(pairs, list(left.values()), appeared)


def node_readings(old: Cost, new: Cost, *, gpu: bool) -> dict[Kind, Pair]:
    """A node is quicker in a loop than in sequence, so loops are compared unless both have both."""
    looped = (old.looped_seconds is None) != (new.looped_seconds is None)

    def readings(cost: Cost) -> dict[Kind, Reading]:
        on_host = cost.host_seconds if gpu else cost.seconds
        if looped and cost.looped_seconds is not None:
            on_host = cost.looped_seconds
        if not gpu:
            return {"cpu": _reading(cost, on_host, cost.spread_seconds)}
        device = _reading(cost, cost.seconds, cost.spread_seconds, cost.method)
        launch = _reading(cost, on_host, 0.0)
        return {"device": device} if cost.reason else {"device": device, "launch": launch}

    before, after = readings(old), readings(new)
    pairs = {kind: (before[kind], after[kind]) for kind in before if kind in after}
    return {
        kind: (a, b)
        for kind, (a, b) in pairs.items()
        if a.seconds != b.seconds or 0 < a.seconds < math.inf
    }


def link_bands(old: Link, new: Link) -> Iterator[tuple[int, dict[int, Pair]]]:
    """Each band's readings by size, after the size whose change is their median."""
    if bool(old.points) != bool(new.points):
        last = (old.points or new.points)[-1]
        known = _reading(last, last.seconds, last.spread_seconds)
        none = replace(known, seconds=math.inf, cached=False)
        yield last.nbytes, {last.nbytes: (known, none) if old.points else (none, known)}
    before = {point.nbytes: point for point in old.points if point.seconds}
    bands: dict[int, dict[int, Pair]] = {}
    for point in new.points:
        if earlier := before.get(point.nbytes):
            start = max(start for start in _BAND_STARTS if start <= point.nbytes)
            bands.setdefault(start, {})[point.nbytes] = (
                _reading(earlier, earlier.seconds, earlier.spread_seconds),
                _reading(point, point.seconds, point.spread_seconds),
            )
    for band in bands.values():
        sizes = sorted((b.seconds / a.seconds, size) for size, (a, b) in band.items())
        yield sizes[(len(sizes) - 1) // 2][1], band


def _reading(source: Cost | Point, seconds: float, spread: float, method: str = "") -> Reading:
    return Reading(
        seconds=seconds,
        spread_seconds=spread,
        samples=source.samples,
        method=method,
        doubted=bool(source.warnings),
        cached=source.age_seconds is not None,
    )


def _by_signature(profile: Profile) -> dict[str, NodeRecord]:
    nodes: dict[str, NodeRecord] = {}
    for node in profile.record.graph.nodes:
        nodes.setdefault(node.signature, node)
    return nodes


def _look_alike(old: Profile, before: NodeRecord, new: Profile, after: NodeRecord) -> bool:
    if (before.op, len(before.inputs)) != (after.op, len(after.inputs)):
        return False
    old_values, new_values = old.record.graph.values, new.record.graph.values
    return all(
        a not in old_values or b not in new_values or old_values[a] == new_values[b]
        for a, b in zip(before.inputs + before.outputs, after.inputs + after.outputs, strict=False)
    )
