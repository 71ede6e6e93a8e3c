"""Which readings of two profiles measure the same thing."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from ape.costs.comparing.verdicts import Reading, TimeKind
from ape.costs.links import Link, Point
from ape.costs.profile import Profile
from ape.costs.records import Cost
from ape.graph.record import NodeRecord

Pair = tuple[Reading, Reading]

# Latency decides the first band of sizes, the caches the third, and bandwidth the last.
_BAND_STARTS = (0, 8 << 10, 1 << 20, 16 << 20)
_USUAL_SIZES = (8, 32 << 10, 1 << 20, 64 << 20)  # one in each band


class Match(NamedTuple):
    old: NodeRecord
    new: NodeRecord
    nodes: int  # that have the same two signatures


@dataclass(frozen=True)
class Matches:
    pairs: list[Match]
    vanished: list[NodeRecord]
    appeared: list[NodeRecord]


def match_nodes(old: Profile, new: Profile) -> Matches:
    """Pair nodes by signature, and then by name, op and shapes. Each is paired once at most.

    Editing an op's code changes its signature, and a node that crashes has only a placeholder.
    Those are just the nodes that must not drop out of a comparison.
    """
    before, after = ({node.name: node for node in p.record.graph.nodes} for p in (old, new))
    found: dict[tuple[str, str], Match] = {}

    def pair(was: NodeRecord, node: NodeRecord) -> None:
        del before[was.name], after[node.name]
        first = found.get((was.signature, node.signature), Match(was, node, 0))
        found[was.signature, node.signature] = first._replace(nodes=first.nodes + 1)

    def pair_by_name(fits: Callable[[NodeRecord, NodeRecord], bool]) -> None:
        for name in [name for name in after if name in before]:
            if fits(before[name], after[name]):
                pair(before[name], after[name])

    pair_by_name(lambda was, node: was.signature == node.signature)
    unmatched = defaultdict(list)
    for node in reversed(before.values()):
        unmatched[node.signature].append(node)
    for node in list(after.values()):
        if unmatched[node.signature]:
            pair(unmatched[node.signature].pop(), node)
    pair_by_name(lambda was, node: _same_op_and_shapes(old, was, new, node))
    return Matches(list(found.values()), list(before.values()), list(after.values()))


def node_readings(old: Cost, new: Cost, *, gpu: bool) -> dict[TimeKind, Pair]:
    """A node's two readings of each kind, unless both are 0 or both are missing."""
    # A node is quicker in a loop than in sequence, so loops are compared unless both have both.
    looped = (old.looped_seconds is None) != (new.looped_seconds is None)
    before, after = (readings_of(cost, gpu=gpu, looped=looped) for cost in (old, new))
    pairs = {kind: (before[kind], after[kind]) for kind in before if kind in after}
    return {
        kind: (a, b)
        for kind, (a, b) in pairs.items()
        if a.seconds != b.seconds or 0 < a.seconds < math.inf
    }


def readings_of(cost: Cost, *, gpu: bool, looped: bool = False) -> dict[TimeKind, Reading]:
    """A cost's times by kind. With `looped`, the host's time in a loop is preferred."""
    on_host = cost.host_seconds if gpu else cost.seconds
    if looped and cost.looped_seconds is not None:
        on_host = cost.looped_seconds
    if not gpu:
        return {"cpu": _reading(cost, on_host, cost.spread_seconds)}
    device = _reading(cost, cost.seconds, cost.spread_seconds, cost.method)
    launch = _reading(cost, on_host, 0.0)
    return {"device": device} if cost.reason else {"device": device, "launch": launch}


def link_bands(old: Link, new: Link) -> Iterator[tuple[int, dict[int, Pair]]]:
    """For each band of sizes: the size whose change is the median, and the readings by size."""
    if "given" in (old.origin, new.origin):
        old, new = _at_sizes_of(old, new), _at_sizes_of(new, old)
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


def _at_sizes_of(link: Link, other: Link) -> Link:
    """A link that was given has a time at any size, so it takes those that the other has."""
    if link.origin != "given" or not link.points:
        return link
    is_measured = other.origin != "given" and other.points
    sizes = [point.nbytes for point in other.points] if is_measured else _USUAL_SIZES
    return replace_fields(link, points=tuple(Point(n, link.seconds(n), 0, 0) for n in sizes))


def _reading(source: Cost | Point, seconds: float, spread: float, method: str = "") -> Reading:
    return Reading(
        seconds=seconds,
        spread_seconds=spread,
        samples=source.samples,
        method=method,
        warned=bool(source.warnings),
        contended=isinstance(source, Cost) and "contended" in source.flags,
        cached=source.age_seconds is not None,
    )


def _same_op_and_shapes(old: Profile, before: NodeRecord, new: Profile, after: NodeRecord) -> bool:
    if (before.op, len(before.inputs)) != (after.op, len(after.inputs)):
        return False
    old_values, new_values = old.record.graph.values, new.record.graph.values
    return all(
        a not in old_values or b not in new_values or old_values[a] == new_values[b]
        for a, b in zip(before.inputs + before.outputs, after.inputs + after.outputs, strict=False)
    )
