"""Predicted and measured timelines as Chrome's trace JSON, which Perfetto opens."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from ape.report.timeline import by_lane, predicted_spans, rows_of
from ape.scheduling.run_record import RunRecord, Span

TraceEvent = dict[str, object]


def trace_of(record: RunRecord) -> bytes:
    """A run's trace, in which each timeline is a process and each of its lanes is a thread.

    Viewers drop or misplace spans that overlap on a thread, so such a lane takes several.
    """
    timelines = {"predicted": predicted_spans(record.plan), "measured": record.timeline}
    threads = itertools.count(len(timelines) + 1)  # viewers take a process's id for its main thread
    events = [
        {"pid": process, **event}
        for process, (name, spans) in enumerate(timelines.items(), 1)
        for event in _process(name, spans, threads)
    ]
    text = msgspec.json.encode({"displayTimeUnit": "ns", "traceEvents": events})
    return text.replace(rb"\\", rb"\u005c")  # Perfetto misreads a string that ends in \\


def _process(name: str, spans: Iterable[Span], threads: Iterator[int]) -> Iterator[TraceEvent]:
    yield {"ph": "M", "name": "process_name", "args": {"name": name}}
    for lane, own in by_lane(map(_in_nanoseconds, spans)).items():
        for row in rows_of(own):
            thread = next(threads)
            yield {"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": lane}}
            yield from (_event(span, thread) for span in row)


def _in_nanoseconds(span: Span) -> Span:
    """The span in whole nanoseconds. Perfetto's own rounding could make neighbours overlap."""
    start = round(span.start * 1e9)
    return replace(span, start=start, end=max(start, round(span.end * 1e9)))


def _event(span: Span, thread: int) -> TraceEvent:
    return {
        "ph": "X",
        "name": span.name,
        "cat": span.kind,
        "tid": thread,
        "ts": span.start / 1000,
        "dur": (span.end - span.start) / 1000,
        "args": {"nodes": span.nodes} if span.nodes else {},
    }
