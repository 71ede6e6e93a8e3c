"""`ape schedule`."""

from pathlib import Path
from typing import Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import output_option
from ape.cli.output import JsonOption
from ape.cli.planning_options import (
    MemoryOption,
    MethodChoice,
    MethodOption,
    ObjectiveChoice,
    ObjectiveOption,
    PinOption,
    ReplayOption,
    StreamOption,
    WholeOption,
    constraints,
)
from ape.cli.saving import checked_output
from ape.files import write_atomically


def schedule(
    costs: Annotated[Path, typer.Argument(help="A profile, or a cost table: ape's or SAGA's.")],
    method: MethodOption = MethodChoice.auto,
    out: Annotated[Path | None, output_option("Save the plan.")] = None,
    objective: ObjectiveOption = ObjectiveChoice.latency,
    pin: PinOption = None,
    whole: WholeOption = None,
    memory: MemoryOption = None,
    replay: ReplayOption = None,
    stream: StreamOption = True,
    seed: Annotated[int, typer.Option(help="For the search.")] = 0,
    limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long the exact method may take.")
    ] = 30,
    device_map: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save accelerate's device map, as JSON.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a plan from a profile or a cost table. This needs no hardware."""
    from ape.costs.formats.documents import encode
    from ape.costs.formats.loading import load_costs
    from ape.report.plan_table import render_plan

    loaded, options = load_costs(costs), constraints(pin, memory, replay)
    sources = {"profile" if isinstance(loaded, ape.Profile) else "cost table": costs}
    out, device_map = (
        checked_output(out, sources),
        checked_output(device_map, sources | {"plan": out}),
    )
    options |= {"objective": objective.value, "whole": whole or (), "stream": stream}
    plan = ape.schedule(loaded, method.value, seed=seed, limit_seconds=limit, **options)
    if out is not None:
        plan.save(out)
    if device_map is not None:
        write_atomically(device_map, encode(plan.to_device_map()))
    if as_json:
        output.print_json(plan)
    else:
        output.print_all(render_plan(plan))
