"""A verdict on each node and link that two profiles share."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ape.costs.comparing import verdicts
from ape.costs.comparing.matching import Matches, Pair, link_bands, node_readings
from ape.costs.comparing.verdicts import TimeKind, Verdict
from ape.costs.profile import Profile
from ape.costs.records import Origin
from ape.graph.routes import Ends
from ape.units import format_bytes


@dataclass(frozen=True, kw_only=True)
class Row:
    """A node on a machine, or a size on a link. A time that is missing is infinite."""

    name: str
    place: str
    kind: TimeKind
    verdict: Verdict
    old_seconds: float
    new_seconds: float
    noise_seconds: float = 0.0
    nodes: int = 1  # that share the measurement
    cached: bool = False  # the new time came from the cache
    repeated: bool = False  # both profiles hold one and the same measurement
    note: str = ""
    old_origin: Origin = "measured"
    new_origin: Origin = "measured"

    def exceeds(self, share: float) -> bool:
        """Whether the time rose by more than `share`, whatever the noise."""
        return self.new_seconds > self.old_seconds * (1 + share)


class _NamedPair(NamedTuple):
    name: str
    pair: Pair
    origins: tuple[Origin, Origin]
    nodes: int = 1
    note: str = ""


def node_rows(old: Profile, new: Profile, matches: Matches, machine: str) -> Iterator[Row]:
    gpu = new.machine(machine).type == "gpu"
    by_kind: dict[TimeKind, list[_NamedPair]] = defaultdict(list)
    for before, node, count in matches.pairs:
        was, cost = old.cost(before.name, machine), new.cost(node.name, machine)
        notes = [cost.reason] if cost.reason else list(cost.warnings)
        if before.signature != node.signature and cost.reason is None:
            notes.append("its signature changed")
        origins = was.origin, cost.origin
        for kind, pair in node_readings(was, cost, gpu=gpu).items():
            by_kind[kind].append(_NamedPair(node.name, pair, origins, count, "; ".join(notes)))
    for kind, own in by_kind.items():
        drift = 0.0 if kind == "device" else _drift((named.pair for named in own), old, new)
        times = [named.pair[0].seconds * named.nodes for named in own]
        total = sum(filter(math.isfinite, times)) or 1.0
        for named, seconds in zip(own, times, strict=True):
            noise = verdicts.noise_seconds(*named.pair, kind, drift, seconds / total)
            yield _row(named, machine, kind, noise, _is_repeated(named.pair, old, new))


def link_rows(old: Profile, new: Profile, ends: Ends) -> Iterator[Row]:
    was, link = old.links[ends], new.links[ends]
    for nbytes, band in link_bands(was, link):
        pair = band[nbytes]
        noise = verdicts.noise_seconds(*pair, "link", _drift(band.values(), old, new))
        named = _NamedPair(
            format_bytes(nbytes), pair, (was.origin, link.origin), note=link.reason or ""
        )
        yield _row(named, link_name(ends), "link", noise, _is_repeated(pair, old, new))


def link_name(ends: Ends) -> str:
    return " → ".join(ends)


def _row(named: _NamedPair, place: str, kind: TimeKind, noise: float, repeated: bool) -> Row:
    old, new = named.pair
    return Row(
        name=named.name,
        place=place,
        kind=kind,
        verdict="same" if repeated else verdicts.verdict(old, new, noise, kind),
        old_seconds=old.seconds,
        new_seconds=new.seconds,
        noise_seconds=noise,
        nodes=named.nodes,
        cached=new.cached,
        repeated=repeated,
        note="; ".join(filter(None, [named.note, _origins_in_words(*named.origins)])),
        old_origin=named.origins[0],
        new_origin=named.origins[1],
    )


def _origins_in_words(old: Origin, new: Origin) -> str:
    if old != new:
        return f"the old time was {old}, and the new one is {new}"
    return "" if new == "measured" else f"both times are {new}"


def _drift(pairs: Iterable[Pair], old: Profile, new: Profile) -> float:
    """The drift of the fresh pairs. Pairs from the cache would make a host look steady."""
    fresh = (pair for pair in pairs if not (pair[1].cached and _is_repeated(pair, old, new)))
    return verdicts.drift(fresh)


def _is_repeated(pair: Pair, old: Profile, new: Profile) -> bool:
    """Whether both readings are one measurement, since two never agree to the bit.

    Their ages can't tell, because a profile is dated when it ends.
    """
    first, second = pair
    shared = first.cached or second.cached or old.record.created == new.record.created
    return shared and replace(first, cached=False) == replace(second, cached=False)
