"""`ape report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import output_option
from ape.cli.output import JsonOption
from ape.cli.saved_costs import CostsArgument, load_at
from ape.cli.saved_sweeps import FitMemoryOption, report_sweep
from ape.cli.saving import checked_output
from ape.cli.settings import SetOption
from ape.errors import InputError
from ape.files import write_atomically

if TYPE_CHECKING:
    from ape.costs.profile import Profile
    from ape.costs.table import CostTable
    from ape.scheduling.plan import Plan
    from ape.scheduling.run_record import RunRecord


def report(
    path: CostsArgument,
    out: Annotated[Path, output_option("The HTML to write.")],
    plan_path: Annotated[
        Path | None,
        typer.Option("--plan", metavar="FILE", help="By default, the run's or a new one."),
    ] = None,
    run_path: Annotated[
        Path | None, typer.Option("--run", metavar="FILE", help="A run saved by `ape run -o`.")
    ] = None,
    set_: SetOption = None,
    memory: FitMemoryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write one HTML file: where to run the graph, its nodes, links, timeline and picture.

    For a sweep, it plots time, throughput and memory; or with --set, it reports on one profile.
    """
    from ape.report.html.page import page, table_page
    from ape.report.text import plain

    profile = load_at(path, set_, memory)
    checked_output(out, {"profile": path, "plan": plan_path, "run": run_path})
    if isinstance(profile, ape.Sweep):
        if plan_path or run_path:
            raise InputError("--plan and --run are for one profile: choose it with --set")
        report_sweep(profile, out, as_json)
        return
    if run_path and isinstance(profile, ape.CostTable):
        raise InputError("--run is for a profile: a cost table's plan can't be run")
    plan, run = _load_plan_and_run(plan_path, run_path)
    mismatches = _warn_of_mismatches(plan, profile, plan_path or run_path) if plan else []
    why_no_plan = ""
    if plan is None:
        try:
            plan = ape.schedule(profile)
        except InputError as error:  # the costs and links are still worth seeing
            why_no_plan = str(error)
            output.complain(f"warning: {why_no_plan}")
    if isinstance(profile, ape.CostTable):
        html = table_page(profile, path.stem, plan, why_no_plan)
    else:
        html = page(profile, plan, run, why_no_plan, mismatches)
    write_atomically(out, html.encode())
    if as_json:
        output.print_json(
            {
                "path": str(out),
                "predicted_seconds": plan and plan.makespan,
                "predicted_interval": plan and plan.execution and plan.execution.interval,
                "measured_seconds": run and run.seconds,
                "placement": plan and plan.placement,
            }
        )
    else:
        output.print_all([plain(f"wrote {out}")])


def _load_plan_and_run(
    plan_path: Path | None, run_path: Path | None
) -> tuple["Plan | None", "RunRecord | None"]:
    from ape.scheduling.run_record import RunRecord

    run = RunRecord.load(run_path) if run_path else None
    plan = ape.Plan.load(plan_path) if plan_path else run.plan if run else None
    if run and run.plan != plan:
        raise InputError(f"{run_path} is a run of another plan than {plan_path}; leave out --plan")
    return plan, run


def _warn_of_mismatches(
    plan: "Plan", profile: "Profile | CostTable", path: Path | None
) -> list[str]:
    from ape.report.compatibility import mismatch_warnings

    if isinstance(profile, ape.CostTable):
        _check_is_for_table(plan, profile, path)
        return []
    try:
        mismatches = mismatch_warnings(plan, profile)
    except ape.ApeError as error:
        raise InputError(f"{path} is not for this profile: {error}") from None
    for mismatch in mismatches:
        output.complain(f"warning: {mismatch}")
    return mismatches


def _check_is_for_table(plan: "Plan", table: "CostTable", path: Path | None) -> None:
    fits = (
        plan.costs_fingerprint == table.fingerprint
        and plan.placement.keys() == set(table.nodes)
        and plan.order.keys() == set(table.machines)
        and all((move.node, move.consumer) in table.edges for move in plan.transfers)
    )
    if not fits:
        raise InputError(f"{path} was made from other costs than this table; leave out --plan")
