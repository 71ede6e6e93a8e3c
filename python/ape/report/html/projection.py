"""The page of `ape project`: bars of time, throughput, cost and memory for each GPU."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ape.costs.projecting.side_by_side import GpuEstimate, SideBySide
from ape.report import projections as view
from ape.report.estimates import fit_text
from ape.report.html.page import template_environment
from ape.report.projections import GpuAtPoint


class GpuBar(NamedTuple):
    text: str
    value: float | None
    interval: tuple[float, float] | None = None


class BarChart(NamedTuple):
    title: str
    bars: list[GpuBar]  # one for each GPU
    longest: float  # the value that fills the width


def projection_page(result: SideBySide) -> str:
    points = [
        (settings, entries, list(_charts(entries)), *view.cells(entries))
        for settings, entries in view.entries_by_point(result).items()
    ]
    template = template_environment().get_template("projection.html")
    return template.render(result=result, view=view, points=points)


def _charts(entries: Sequence[GpuAtPoint]) -> Iterator[BarChart]:
    """Those that have any bar to draw."""
    unit, quickest = entries[0].eager.unit, [entry.quickest for entry in entries]
    charts = {
        "Time, eagerly": [_time(entry.eager) for entry in entries],
        "Time as a CUDA graph": [_time(entry.replayed) for entry in entries],
        f"Throughput: {unit} per second": [
            GpuBar(view.rate_text(r), r.per_second) for r in quickest
        ],
        f"Cost of a million {unit}": [
            GpuBar(view.cost_text(r), r.cost_per_million) for r in quickest
        ],
    }
    for title, bars in charts.items():
        if longest := max(bar.interval[1] if bar.interval else bar.value or 0.0 for bar in bars):
            yield BarChart(title, bars, longest)
    yield BarChart("Share of the memory", [_memory(entry.eager) for entry in entries], longest=1.0)


def _time(row: GpuEstimate) -> GpuBar:
    return GpuBar(view.time_text(row), row.seconds, row.interval)


def _memory(row: GpuEstimate) -> GpuBar:
    share = row.capacity_nbytes and min(row.peak_nbytes / row.capacity_nbytes, 1.0)
    return GpuBar(fit_text(row), share)
