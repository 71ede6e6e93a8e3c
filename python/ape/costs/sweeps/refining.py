"""Choosing further settings to measure, where a curve of time bends or the graph changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import cast

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.sweeps.alignment import align, structural_difference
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
    doubts: dict[object, float] = defaultdict(float)
    groups: dict[object, list[Settings]] = {}
    for name in numeric_names(grid):
        for line in lines_along(name, points):
            for low, value, doubt in _doubts(name, line):
                below = line[0].settings | {name: low}
                key = name, value, *_category(grid, below).values()
                doubts[key] = max(doubts[key], doubt)
                groups[key] = with_value(grid, points, below, name, value)
    worth = [key for key, doubt in doubts.items() if doubt > DOUBT_WORTH_MEASURING]
    return [groups[key] for key in sorted(worth, key=doubts.__getitem__, reverse=True)]


def structural_gaps(
    grid: Grid, points: Sequence[SweepPoint]
) -> Iterator[tuple[Settings, str, int, int]]:
    """Each range of whole numbers that can't be interpolated, since its ends' graphs differ.

    It is given once, as the lower end's settings, a setting's name, and that setting's two values.
    """
    seen = set()
    for name in numeric_names(grid):
        pairs = (pair for line in lines_along(name, points) for pair in pairwise(line))
        for below, above in pairs:
            low, high = below.settings[name], above.settings[name]
            key = name, low, *_category(grid, below.settings).values()
            if key in seen or not (type(low) is int and type(high) is int and high - low > 1):
                continue
            if below.profile and above.profile:
                record = above.profile.record
                if structural_difference(record, align(record.graph, below.profile.record)):
                    seen.add(key)
                    yield below.settings, name, low, high


def with_value(
    grid: Grid, points: Sequence[SweepPoint], beside: Settings, name: str, value: float
) -> list[Settings]:
    """A new value of `name`, with each combination of the other numbers that `beside`'s has."""
    alike = matching(points, _category(grid, beside) | {name: beside[name]})
    return [point.settings | {name: value} for point in alike]


def _category(grid: Grid, settings: Settings) -> Settings:
    numeric = numeric_names(grid)
    return {name: value for name, value in settings.items() if name not in numeric}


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
