"""A verdict on each node and link that two profiles share, and reasons to doubt the verdicts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from ape.costs.comparing import verdicts
from ape.costs.comparing.conditions import Doubt, other_conditions
from ape.costs.comparing.matching import Kind, Matches, Pair, link_bands, match_nodes, node_readings
from ape.costs.comparing.verdicts import Verdict
from ape.costs.links import Link
from ape.costs.profile import Profile
from ape.graph.routes import Ends
from ape.units import format_bytes

_CLOCKS = {
    "cpu": verdicts.CPU,
    "device": verdicts.DEVICE,
    "launch": verdicts.LAUNCH,
    "link": verdicts.LINK,
}


@dataclass(frozen=True, kw_only=True)
class Row:
    """A node on a machine, or a size on a link. A time that is missing is infinite."""

    name: str
    place: str
    kind: Kind
    verdict: Verdict
    old_seconds: float
    new_seconds: float
    noise_seconds: float = 0.0
    nodes: int = 1  # that share the measurement
    cached: bool = False  # the new time came from the cache
    repeated: bool = False  # both profiles hold one and the same measurement
    note: str = ""

    def exceeds(self, share: float) -> bool:
        return self.new_seconds > self.old_seconds * (1 + share)


@dataclass(frozen=True)
class Item:
    kind: Literal["node", "machine", "link"]
    name: str


@dataclass(frozen=True)
class Comparison:
    rows: tuple[Row, ...]  # regressions first, and the largest of those first
    appeared: tuple[Item, ...]
    vanished: tuple[Item, ...]
    warnings: tuple[Doubt, ...]

    def regressions(self, share: float) -> list[Row]:
        return [r for r in self.rows if r.verdict in ("lost", "slower") and r.exceeds(share)]


class _Subject(NamedTuple):
    name: str
    pair: Pair
    nodes: int = 1
    note: str = ""


def compare(old: Profile, new: Profile) -> Comparison:
    matches = match_nodes(old, new)
    machines = [name for name in new.machines if name in old.machines]
    rows = [
        row
        for name in machines
        if not _copies_another(old.machine(name).same_as, new.machine(name).same_as)
        for row in _node_rows(old, new, matches, name)
    ]
    for ends, link in new.links.items():
        if ends in old.links and not _copies_another(old.links[ends].same_as, link.same_as):
            rows += _link_rows(old, new, ends)
    rows.sort(key=_importance)
    return Comparison(
        tuple(rows),
        (*_only_in(new, old), *(Item("node", node.name) for node in matches.appeared)),
        (*_only_in(old, new), *(Item("node", node.name) for node in matches.vanished)),
        (*other_conditions(old, new, machines), *_stale(rows)),
    )


def _copies_another(old_twin: object, new_twin: object) -> bool:
    return old_twin is not None and old_twin == new_twin


def _node_rows(old: Profile, new: Profile, matches: Matches, machine: str) -> Iterator[Row]:
    gpu = new.machine(machine).type == "gpu"
    subjects: dict[Kind, list[_Subject]] = defaultdict(list)
    for before, node, count in matches.pairs:
        was, cost = old.cost(before.name, machine), new.cost(node.name, machine)
        notes = [cost.reason] if cost.reason else list(cost.warnings)
        if before.signature != node.signature and cost.reason is None:
            notes.append("its signature changed")
        for kind, pair in node_readings(was, cost, gpu=gpu).items():
            subject = _Subject(node.name, pair, count, "; ".join(notes))
            subjects[kind].append(subject)
    for kind, own in subjects.items():
        pairs = [subject.pair for subject in own]
        drift = 0.0 if kind == "device" else _drift(pairs, old, new)
        times = [subject.pair[0].seconds * subject.nodes for subject in own]
        total = sum(filter(math.isfinite, times)) or 1.0
        for subject, seconds in zip(own, times, strict=True):
            noise = verdicts.noise_seconds(*subject.pair, _CLOCKS[kind], drift, seconds / total)
            yield _row(subject, machine, kind, noise, _is_repeated(subject.pair, old, new))


def _link_rows(old: Profile, new: Profile, ends: Ends) -> Iterator[Row]:
    was, link = old.links[ends], new.links[ends]
    for nbytes, band in link_bands(was, link):
        pair = band[nbytes]
        noise = verdicts.noise_seconds(*pair, verdicts.LINK, _drift(band.values(), old, new))
        subject = _Subject(format_bytes(nbytes), pair, note=link.reason or "")
        yield _row(subject, _name(link), "link", noise, _is_repeated(pair, old, new))


def _row(subject: _Subject, place: str, kind: Kind, noise: float, repeated: bool) -> Row:
    old, new = subject.pair
    verdict = verdicts.verdict(old, new, noise, _CLOCKS[kind])
    return Row(
        name=subject.name,
        place=place,
        kind=kind,
        verdict="same" if repeated else verdict,
        old_seconds=old.seconds,
        new_seconds=new.seconds,
        noise_seconds=noise,
        nodes=subject.nodes,
        cached=new.cached,
        repeated=repeated,
        note=subject.note,
    )


def _drift(pairs: Iterable[Pair], old: Profile, new: Profile) -> float:
    """Rows that came back from the cache would make a host look steady."""
    fresh = (pair for pair in pairs if not (pair[1].cached and _is_repeated(pair, old, new)))
    return verdicts.drift(fresh)


def _is_repeated(pair: Pair, old: Profile, new: Profile) -> bool:
    """Ages can't tell, since a profile is dated when it ends. Two runs never agree to the bit."""
    first, second = pair
    shared = first.cached or second.cached or old.record.created == new.record.created
    return shared and replace(first, cached=False) == replace(second, cached=False)


def _importance(row: Row) -> tuple[int, float]:
    change = abs(row.new_seconds - row.old_seconds) * row.nodes
    return get_args(Verdict).index(row.verdict), -change if math.isfinite(change) else 0.0


def _only_in(one: Profile, other: Profile) -> Iterator[Item]:
    yield from (Item("machine", name) for name in one.machines if name not in other.machines)
    yield from (Item("link", _name(k)) for ends, k in one.links.items() if ends not in other.links)


def _name(link: Link) -> str:
    return f"{link.source} → {link.destination}"


def _stale(rows: list[Row]) -> Iterator[Doubt]:
    if repeated := sum(row.repeated for row in rows):
        yield Doubt(
            f"{repeated:,} of {len(rows):,} rows are the same cached measurement in both profiles, "
            "so they can't show a change; profile with --fresh"
        )
    if cached := sum(row.cached and not row.repeated for row in rows):
        yield Doubt(
            f"{cached:,} of {len(rows):,} new times came from the cache, "
            "so they may be from before the change; profile with --fresh"
        )
