"""A run on the terminal: predicted beside measured."""

from collections.abc import Iterator

import msgspec
from rich.console import RenderableType

from ape.report.plan_table import render_choices, render_transfers
from ape.report.text import plain
from ape.scheduling.run_record import RunRecord
from ape.units import format_seconds

_TRANSFERS_SHOWN = 12


def render_run(record: RunRecord) -> Iterator[RenderableType]:
    plan = record.plan
    assert plan.execution is not None
    yield plain(f"{plan.execution.graph}: {len(plan.placement)} nodes, placed by {plan.method}")
    yield from render_choices(plan)
    yield from render_transfers(plan, _TRANSFERS_SHOWN)
    yield plain(
        f"predicted {format_seconds(plan.makespan)}, measured {format_seconds(record.seconds)} "
        f"(median of {len(record.samples)} calls): off by {_error(record):+.1%}",
        "bold",
    )
    if not plan.interval[0] <= record.seconds <= plan.interval[1]:
        yield plain("That is outside the prediction's interval.", "yellow")
    if record.baseline and record.baseline_seconds:
        ratio = record.baseline_seconds / record.seconds
        seconds = format_seconds(record.baseline_seconds)
        yield plain(f"{record.baseline} takes {seconds}: {ratio:.2f} times as long")
    yield from (plain(warning, "yellow") for warning in record.warnings)
    if record.checked_against and not record.mismatches:
        yield plain(f"The outputs match those of {record.checked_against}.")


def summary_of(record: RunRecord) -> dict[str, object]:
    """The saved record, with what follows from it."""
    derived = {"seconds": record.seconds, "predicted_seconds": record.plan.makespan}
    derived |= {"error": _error(record), "outputs_match": not record.mismatches}
    return {**derived, **msgspec.structs.asdict(record)}


def _error(record: RunRecord) -> float:
    return record.plan.makespan / record.seconds - 1
