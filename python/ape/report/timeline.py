"""A plan as spans like a run's, so that the two can be drawn alike."""

import heapq
from collections.abc import Iterable

from ape.scheduling.plan import Plan, Transfer
from ape.scheduling.run_record import Span


def link_name(source: str, destination: str) -> str:
    return f"{source} → {destination}"


def predicted_spans(plan: Plan) -> list[Span]:
    nodes = [
        Span(scheduled.node, machine, "node", scheduled.start, scheduled.end, (scheduled.node,))
        for machine, own in plan.order.items()
        for scheduled in own
    ]
    return nodes + [_span_of(transfer) for transfer in plan.transfers]


def by_lane(spans: Iterable[Span]) -> dict[str, list[Span]]:
    lanes: dict[str, list[Span]] = {}
    for span in spans:
        lanes.setdefault(span.lane, []).append(span)
    return lanes


def rows_of(spans: Iterable[Span]) -> list[list[Span]]:
    """The fewest rows in which no two spans overlap. Each span takes the first that is free."""
    rows: list[list[Span]] = []
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for span in sorted(spans, key=lambda span: (span.start, span.end)):
        while busy and busy[0][0] <= span.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(rows))
            rows.append([])
        row = heapq.heappop(free)
        rows[row].append(span)
        heapq.heappush(busy, (span.end, row))
    return rows


def _span_of(transfer: Transfer) -> Span:
    lane = link_name(transfer.source, transfer.destination)
    return Span(transfer.value or transfer.node, lane, "transfer", transfer.start, transfer.end)
