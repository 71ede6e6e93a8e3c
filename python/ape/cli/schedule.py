"""`ape schedule`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ape
from ape.cli import output
from ape.cli.output import JsonOption
from ape.errors import InputError
from ape.files import check_writable


class Method(StrEnum):
    auto = "auto"
    heft = "heft"
    exact = "exact"


def schedule(
    costs: Annotated[Path, typer.Argument(help="A cost table: ape's JSON, or SAGA's.")],
    method: Annotated[Method, typer.Option(help="The scheduler.")] = Method.auto,
    out: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the plan.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the search.")] = 0,
    limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long the exact method may take.")
    ] = 30,
    as_json: JsonOption = False,
) -> None:
    """Make a plan from a cost table. This needs no hardware."""
    from ape.report.plan_table import render_plan

    table = ape.CostTable.load(costs)
    if out is not None:
        check_writable(out)
        if out.exists() and out.samefile(costs):
            raise InputError(f"saving to {out} would overwrite the cost table")
    plan = ape.schedule(table, method.value, seed=seed, limit_seconds=limit)
    if out is not None:
        plan.save(out)
    if as_json:
        output.print_json(plan)
    else:
        output.print_all(render_plan(plan))
