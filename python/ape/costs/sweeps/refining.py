"""Choosing further settings to measure, where a curve of time bends or steps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import cast

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.sweeps.grid import Grid, Settings, middle, numeric_names
from ape.costs.sweeps.growth import time_at
from ape.costs.sweeps.machines import swept_machines
from ape.costs.sweeps.points import SweepPoint, matching

DOUBT_WORTH_MEASURING = 0.06  # as a share of the time


def refinements(grid: Grid, points: Sequence[SweepPoint]) -> list[list[Settings]]:
    """Groups of settings to measure, the most doubtful first.

    A group has one new value of one setting, with every combination of the other numbers, so that
    the points stay a grid.
    """
    numeric = numeric_names(grid)
    doubts: dict[object, float] = defaultdict(float)
    groups: dict[object, list[Settings]] = {}
    for name in numeric:
        for line in lines_along(name, points):
            category = {k: v for k, v in line[0].settings.items() if k not in numeric}
            for low, value, doubt in _doubts(name, line):
                key = name, value, tuple(category.values())
                doubts[key] = max(doubts[key], doubt)
                beside = matching(points, category | {name: low})
                groups[key] = [point.settings | {name: value} for point in beside]
    worth = [key for key, doubt in doubts.items() if doubt > DOUBT_WORTH_MEASURING]
    return [groups[key] for key in sorted(worth, key=doubts.__getitem__, reverse=True)]


def lines_along(name: str, points: Sequence[SweepPoint]) -> list[list[SweepPoint]]:
    """The points that differ only in the numeric setting `name`, in its rising order."""
    lines = defaultdict(list)
    for point in points:
        lines[tuple(value for key, value in point.settings.items() if key != name)].append(point)
    return [sorted(line, key=lambda p: cast(float, p.settings[name])) for line in lines.values()]


def _doubts(name: str, line: list[SweepPoint]) -> Iterator[tuple[float, float, float]]:
    """For each gap on each machine: its low end, its middle, and the doubt there beyond noise."""
    settings = [cast(float, point.settings[name]) for point in line]
    records = {x: p.profile.record for x, p in zip(settings, line, strict=True) if p.profile}
    for machine in next(map(swept_machines, records.values()), ()):
        totals = {x: total for x, each in records.items() if (total := _total(each, machine))}
        curve = [(x, seconds) for x, (seconds, _) in totals.items()]
        for low, high in pairwise(settings):
            if low in totals and high in totals and (value := middle(low, high)) is not None:
                seconds, doubt = time_at(curve, value)
                noise = seconds * max(totals[low][1], totals[high][1]) / 2
                yield low, value, (doubt - noise) / seconds


def _total(record: ProfileRecord, machine: str) -> tuple[float, float] | None:
    """The sum of the nodes' times, and its spread as a share. None if that is incomplete."""
    costs = [record.costs[machine][node.signature] for node in record.graph.nodes]
    timed = [cost for cost in costs if cost.reason is None]
    seconds = sum(cost.seconds for cost in timed)
    cut_short = any(cost.failed or "out_of_memory" in cost.flags for cost in costs)
    if not seconds or cut_short or machine not in swept_machines(record):
        return None
    return seconds, sum(cost.spread_seconds for cost in timed) / seconds
