"""The plan as a timeline, each lane's prediction above its measurement."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ape.report.timeline import by_lane, predicted_spans, rows_of
from ape.scheduling.plan import Plan
from ape.scheduling.run_record import RunRecord, Span

ZOOMS = (1, 4, 16)

_MOST_ROWS = 4  # in a lane; the spans of any more share the last
_MOST_BLOCKS = 6000
_MOST_BLOCKS_IN_A_ROW = 1000
_TICKS = 6


@dataclass(frozen=True)
class MergedSpan:
    """One span, or neighbours that are too short to tell apart. `span` is the longest."""

    span: Span
    start: float
    end: float
    count: int
    busy_seconds: float


@dataclass(frozen=True)
class Lane:
    name: str
    tracks: dict[str, list[list[MergedSpan]]]  # rows, for "predicted" and for "measured"


@dataclass(frozen=True)
class Timeline:
    seconds: float
    lanes: list[Lane]
    ticks: dict[int, list[float]]  # by zoom
    kinds: set[str]
    merged: bool


def timeline_of(plan: Plan, run: RunRecord | None) -> Timeline:
    spans = {"predicted": predicted_spans(plan), "measured": list(run.timeline if run else ())}
    every = [span for own in spans.values() for span in own]
    seconds = max([plan.makespan, *(span.end for span in every)]) or 1e-6
    rows = {
        (lane, source): _few_rows(own)
        for source, timeline in spans.items()
        for lane, own in by_lane(timeline).items()
    }
    row_count = sum(map(len, rows.values()))
    resolution = (
        seconds / min(_MOST_BLOCKS_IN_A_ROW, _MOST_BLOCKS / row_count)
        if len(every) > _MOST_BLOCKS_IN_A_ROW
        else 0.0
    )
    lanes = {name: Lane(name, {}) for name in (*plan.order, *(lane for lane, _ in rows))}
    for (name, source), own in rows.items():
        lanes[name].tracks[source] = [list(_blocks(row, resolution)) for row in own]
    blocks = sum(len(row) for lane in lanes.values() for t in lane.tracks.values() for row in t)
    return Timeline(
        seconds,
        [lane for lane in lanes.values() if lane.tracks],
        {zoom: _ticks(seconds, _TICKS * zoom) for zoom in ZOOMS},
        {span.kind for span in every},
        blocks < len(every),
    )


def _few_rows(spans: list[Span]) -> list[list[Span]]:
    rows = rows_of(spans)
    if len(rows) > _MOST_ROWS:
        rest = (span for row in rows[_MOST_ROWS - 1 :] for span in row)
        rows[_MOST_ROWS - 1 :] = [sorted(rest, key=lambda span: span.start)]
    return rows


def _blocks(row: list[Span], resolution: float) -> Iterator[MergedSpan]:
    """Spans shorter than `resolution` are merged with those that start within it."""
    run: list[Span] = []
    for span in row:
        if run and (span.start - run[0].start >= resolution or span.end - span.start > resolution):
            yield _merged(run)
            run = []
        run.append(span)
    yield _merged(run)


def _merged(spans: list[Span]) -> MergedSpan:
    longest = max(spans, key=lambda span: span.end - span.start)
    busy = sum(span.end - span.start for span in spans)
    return MergedSpan(longest, spans[0].start, max(span.end for span in spans), len(spans), busy)


def _ticks(seconds: float, most: int) -> list[float]:
    """
    >>> _ticks(9, 6)
    [0, 2, 4, 6, 8]
    """
    decade = 10 ** math.floor(math.log10(seconds / most))
    step = next(decade * factor for factor in (1, 2, 5, 10) if seconds / (decade * factor) <= most)
    count = math.ceil(seconds / step - 0.3)  # leaves room for the last label
    return [step * index for index in range(count)]
