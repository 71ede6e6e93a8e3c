"""A machine's total time, peak memory and node count in two profiles.

A total changes in two ways, which are judged apart: the nodes that both graphs have take other
times, and nodes come and go. Noise in the first must not hide the second, nor add to it.
"""

import math
from dataclasses import dataclass

from ape.costs.comparing import verdicts
from ape.costs.comparing.matching import Matches, readings_of
from ape.costs.comparing.rows import Row
from ape.costs.comparing.verdicts import Reading, TimeKind, Verdict
from ape.costs.peak_memory import peak_nbytes
from ape.costs.profile import Profile
from ape.costs.records import Cost
from ape.graph.record import NodeRecord


@dataclass(frozen=True, kw_only=True)
class TotalTime:
    """The sum of the nodes' times. A node that only one profile could time is in neither sum."""

    kind: TimeKind
    verdict: Verdict
    old_seconds: float
    new_seconds: float
    noise_seconds: float
    clear_change_seconds: float  # the change, without the parts that may be noise

    def exceeds(self, share: float) -> bool:
        """Whether the sum rose by more than `share`, whatever the noise."""
        return self.new_seconds > self.old_seconds * (1 + share)

    def regressed(self, share: float) -> bool:
        return self.clear_change_seconds > self.old_seconds * share


@dataclass(frozen=True, kw_only=True)
class Total:
    """The whole graph on one machine."""

    machine: str
    times: tuple[TotalTime, ...]  # a CPU's time, or a GPU's device time and then its launch time
    old_peak_nbytes: int
    new_peak_nbytes: int
    old_nodes: int  # that have a time on this machine
    new_nodes: int
    lost: tuple[str, ...]  # nodes with no new time, where the old profile had no such gap


def total(old: Profile, new: Profile, matches: Matches, machine: str, rows: list[Row]) -> Total:
    """A machine's totals. `rows` are those of its matched nodes."""
    kinds: list[TimeKind] = ["device", "launch"] if new.machine(machine).type == "gpu" else ["cpu"]
    old_costs, new_costs = old.record.costs[machine], new.record.costs[machine]
    vanished = [old_costs[node.signature] for node in matches.vanished]
    appeared = [new_costs[node.signature] for node in matches.appeared]
    repriced = [
        known if (known := old_costs.get(node.signature)) and known.reason is None else cost
        for node, cost in zip(matches.appeared, appeared, strict=True)
        if cost.reason is None
    ]
    times = (
        _total_time(kind, rows, *(_summed(each, kind) for each in (vanished, appeared, repriced)))
        for kind in kinds
    )
    untimed_before, untimed = (_untimed(each, machine) for each in (old, new))
    # An op that never ran on this machine may have more nodes now. Any other gap hides time.
    gaps = {node.op for node in untimed_before}
    added = {node.name for node in matches.appeared}
    lost = [row.name for row in rows if row.verdict == "lost"] + [
        node.name
        for node in untimed
        if node.op not in gaps or (node.name in added and new.cost(node.name, machine).failed)
    ]
    old_nodes = len(old.nodes) - len(untimed_before)
    return Total(
        machine=machine,
        times=tuple(times),
        old_peak_nbytes=peak_nbytes(old, machine),
        new_peak_nbytes=peak_nbytes(new, machine),
        old_nodes=old_nodes,
        new_nodes=len(new.nodes) - len(untimed),
        lost=tuple(dict.fromkeys(lost)) if old_nodes else (),
    )


def _total_time(
    kind: TimeKind, rows: list[Row], vanished: Reading, appeared: Reading, repriced: Reading
) -> TotalTime:
    """`repriced` is `appeared` with the old time for each node that repeats an old one."""
    rows = [row for row in rows if row.kind == kind and row.verdict not in ("lost", "gained")]
    was = math.fsum(row.old_seconds * row.nodes for row in rows)
    now = math.fsum(row.new_seconds * row.nodes for row in rows)
    # A disturbed host moves all of its nodes together, so their noise adds up and doesn't cancel.
    noise = math.fsum(row.noise_seconds * row.nodes for row in rows if not row.repeated)
    clear = now - was + appeared.seconds - repriced.seconds if abs(now - was) > noise else 0.0
    if added := repriced.seconds - vanished.seconds:
        noise_share = noise / was if was else 0.0
        added_noise = verdicts.replacement_noise_seconds(vanished, repriced, kind, noise_share)
        clear += added if abs(added) > added_noise else 0.0
        noise += added_noise
    was, now = was + vanished.seconds, now + appeared.seconds
    return TotalTime(
        kind=kind,
        verdict=verdicts.total_verdict(was, now, clear),
        old_seconds=was,
        new_seconds=now,
        noise_seconds=noise,
        clear_change_seconds=clear,
    )


def _summed(costs: list[Cost], kind: TimeKind) -> Reading:
    timed = [readings_of(cost, gpu=kind != "cpu")[kind] for cost in costs if cost.reason is None]
    return Reading(
        seconds=math.fsum(each.seconds for each in timed),
        spread_seconds=math.fsum(each.spread_seconds for each in timed),
        samples=min((each.samples for each in timed), default=0),
        method="",
        warned=any(each.warned for each in timed),
        contended=any(each.contended for each in timed),
        cached=False,
    )


def _untimed(profile: Profile, machine: str) -> list[NodeRecord]:
    costs = profile.record.costs[machine]
    return [node for node in profile.record.graph.nodes if costs[node.signature].reason is not None]
