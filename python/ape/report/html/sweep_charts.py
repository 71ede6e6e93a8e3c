"""A sweep's charts: time, throughput and memory against each numeric setting."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from ape.costs.curves import interpolate
from ape.costs.sweeps.grid import numeric_names
from ape.costs.sweeps.points import SweepPoint
from ape.costs.sweeps.refining import lines_along
from ape.costs.sweeps.summary import Boundary, Mode, Summary, unit_name
from ape.graph.settings import format_settings
from ape.report.sweep_table import describe, format_rate
from ape.units import format_bytes, format_seconds

_MOST_LINES = 8  # as many as the style sheet has colours
_MOST_TICKS = 6
_LEAST_TICK_GAP = 0.1  # of the axis


@dataclass(frozen=True)
class Axis:
    """Logarithmic, unless it reaches down to 0."""

    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()

    def share(self, value: float) -> float:
        scale: Callable[[float], float] = math.log if self.low > 0 else float
        span = scale(self.high) - scale(self.low)
        return (scale(value) - scale(self.low)) / span if span else 0.5


class Dot(NamedTuple):
    x: float
    y: float
    kind: str  # "launches" if they are the limit, "too-large" if it doesn't fit, or ""
    title: str


class Series(NamedTuple):
    colour: int
    replay: bool
    dots: list[Dot]
    marks: list[Dot]  # boundaries, whose kind is theirs


class Chart(NamedTuple):
    title: str
    ys: Axis
    curves: list[Series]
    capacity: int | None = None


class Panel(NamedTuple):
    """The charts against one setting, for one combination of those that aren't numbers."""

    setting: str
    category: str
    xs: Axis
    labels: list[str]  # of each line, by colour
    left_out: int
    charts: list[Chart]
    remarks: list[str]


def panels(summary: Summary, machine: str) -> list[Panel]:
    found = []
    for setting in numeric_names(summary.grid):
        by_category = defaultdict(list)
        for line in lines_along(setting, summary.points):
            if any(point.profile for point in line):
                by_category[tuple(summary.category(line[0]).items())].append(line)
        found += [_panel(summary, machine, setting, lines) for lines in by_category.values()]
    return found


def _panel(summary: Summary, machine: str, setting: str, every: list[list[SweepPoint]]) -> Panel:
    count = min(len(every), _MOST_LINES)
    lines = [every[round(i * (len(every) - 1) / max(count - 1, 1))] for i in range(count)]
    boundaries = [list(summary.boundaries(setting, line, machine)) for line in lines]
    modes, first = [mode for mode in summary.modes if mode.machine == machine], lines[0][0]

    def field(name: str) -> Callable[[SweepPoint, Mode], float | None]:
        return lambda point, mode: getattr(summary.estimate(point, mode), name, None)

    def curves(
        quantity: Callable[[SweepPoint, Mode], float | None],
        text: Callable[[float], str],
        modes: Sequence[Mode],
    ) -> list[Series]:
        found = []
        for colour, line in enumerate(lines):
            for mode in modes:
                dots = [
                    Dot(
                        cast(float, point.settings[setting]),
                        y,
                        _kind(summary, point, mode),
                        f"{format_settings(point.settings)}: {text(y)}",
                    )
                    for point in line
                    if (y := quantity(point, mode)) and math.isfinite(y)
                ]
                marks = [] if mode.replay else list(_marks(boundaries[colour], dots))
                found += [Series(colour, mode.replay, dots, marks)] if dots else []
        return found

    estimates = (summary.estimate(point, modes[0]) for point in lines[0])
    capacity = next(estimate for estimate in estimates if estimate).capacity_nbytes
    rate = f"Throughput: {unit_name(summary.unit(first))} per second"
    charts = [
        _chart("Time", curves(field("seconds"), format_seconds, modes), format_seconds),
        _chart(rate, curves(summary.per_second, format_rate, modes), format_rate),
        _memory_chart(curves(field("peak_nbytes"), format_bytes, modes[:1]), capacity),
    ]
    others = [name for name in numeric_names(summary.grid) if name != setting]
    category = {k: v for k, v in summary.category(first).items() if len(summary.grid[k]) > 1}
    return Panel(
        setting=setting,
        category=format_settings(category),
        xs=_setting_axis({cast(float, p.settings[setting]) for line in lines for p in line}),
        labels=[format_settings({k: line[0].settings[k] for k in others}) for line in lines],
        left_out=len(every) - count,
        charts=[chart for chart in charts if chart],
        remarks=[describe(each) for own in boundaries for each in own],
    )


def _kind(summary: Summary, point: SweepPoint, mode: Mode) -> str:
    estimate = summary.estimate(point, mode)
    if estimate and estimate.fits is False and not mode.replay:
        return "too-large"
    return "launches" if estimate and estimate.limit == "launches" else ""


def _marks(boundaries: Sequence[Boundary], dots: Sequence[Dot]) -> Iterator[Dot]:
    """Each boundary, on the line that joins the dots."""
    if dots:
        xs = Axis(dots[0].x, dots[-1].x)
        line = [(xs.share(dot.x), math.log(dot.y)) for dot in dots]
        for each in boundaries:
            x = (each.last + each.beyond) / 2
            yield Dot(
                x, math.exp(interpolate(line, xs.share(max(x, xs.low)))), each.kind, describe(each)
            )


def _chart(title: str, curves: list[Series], text: Callable[[float], str]) -> Chart | None:
    if not (values := [dot.y for curve in curves for dot in curve.dots]):
        return None
    low, high = min(values) / 1.2, max(values) * 1.2
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in ((1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for p in powers for step in steps if low <= (tick := step * 10.0**p) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return Chart(title, Axis(low, high, _labelled(ticks, text)), curves)


def _memory_chart(curves: list[Series], capacity: int | None) -> Chart | None:
    if not (values := [dot.y for curve in curves for dot in curve.dots]):
        return None
    shown = capacity if capacity and capacity < 8 * max(values) else None  # or it would flatten all
    values += [shown] if shown else []
    low, high = math.floor(math.log2(min(values) / 1.05)), math.ceil(math.log2(max(values) * 1.1))
    ticks = _labelled([2.0**power for power in range(low, high + 1)], format_bytes)
    return Chart("Peak memory", Axis(2.0**low, 2.0**high, ticks), curves, shown)


def _labelled(ticks: list[float], text: Callable[[float], str]) -> list[tuple[float, str]]:
    return [(tick, text(tick)) for tick in ticks[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]]


def _setting_axis(values: set[float]) -> Axis:
    """Its ticks are the measured values that have room."""
    axis = Axis(min(values), max(values))
    ticks = [axis.high]
    for value in sorted(values, reverse=True):
        if axis.share(ticks[-1]) - axis.share(value) >= _LEAST_TICK_GAP:
            ticks.append(value)
    return Axis(axis.low, axis.high, [(tick, f"{tick:,}") for tick in ticks])
