"""A plan on the terminal: its length, what else it could have been, and what goes where."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table

from ape.report.text import plain
from ape.scheduling.plan import Plan

_ROWS_SHOWN = 60


def render_plan(plan: Plan) -> Iterator[RenderableType]:
    yield plain(f"makespan {plan.makespan:g}, by {plan.method}", "bold")
    if plan.bound is not None:
        yield plain(f"no plan is shorter than {plan.bound:g}")
    for machine, makespan in plan.alternatives.items():
        yield plain(f"all on {machine}: {makespan:g}")
    stints = [(s.node, name, s.start, s.end) for name, own in plan.order.items() for s in own]
    yield _table(("node", "machine"), sorted(stints, key=lambda stint: stint[2:]))
    if plan.transfers:
        rows = [
            (f"{t.node} → {t.consumer}", f"{t.source} → {t.destination}", t.start, t.end)
            for t in plan.transfers
        ]
        yield _table(("transfer", "link"), rows)


def _table(headings: tuple[str, str], rows: Sequence[tuple[str, str, float, float]]) -> Table:
    table = Table(*headings, box=box.SIMPLE, pad_edge=False)
    table.add_column("start", justify="right")
    table.add_column("end", justify="right")
    for what, where, start, end in rows[:_ROWS_SHOWN]:
        table.add_row(plain(what), plain(where), f"{start:g}", f"{end:g}")
    if len(rows) > _ROWS_SHOWN:
        table.add_row(plain(f"{len(rows) - _ROWS_SHOWN} more in --json", "dim"))
    return table
