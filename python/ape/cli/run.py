"""`ape run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ape
from ape.cli import output
from ape.cli.file_options import output_option
from ape.cli.measuring import failures_in, graph_and_workers, profile_with_progress
from ape.cli.options import (
    AsWrittenOption,
    ClusterOption,
    CompileOption,
    FreshOption,
    TimeoutOption,
    WorkersOption,
    chosen_cluster,
)
from ape.cli.output import JsonOption
from ape.cli.planning_options import (
    MemoryOption,
    MethodChoice,
    MethodOption,
    PinOption,
    ReplayOption,
    StreamOption,
    WholeOption,
    constraints,
)
from ape.cli.saving import checked_output
from ape.cli.settings import SetOption, given_settings
from ape.errors import InputError, WorkerError
from ape.files import write_atomically

if TYPE_CHECKING:
    from ape.costs.profile import Profile
    from ape.scheduling.plan import Plan


@output.once_for_the_job
def run(
    graph: Annotated[str, typer.Argument(help="A graph file, a .pt2, or an example: kalman.")],
    plan_path: Annotated[
        Path | None,
        typer.Option("--plan", metavar="FILE", help="Without one, profile and schedule first."),
    ] = None,
    set_: SetOption = None,
    cluster: ClusterOption = None,
    workers: WorkersOption = None,
    out: Annotated[Path | None, output_option("Save the run.")] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save both timelines for Perfetto.")
    ] = None,
    baseline: Annotated[
        bool, typer.Option("--baseline", help="Also time the graph under its own library.")
    ] = False,
    method: MethodOption = MethodChoice.auto,
    pin: PinOption = None,
    whole: WholeOption = None,
    memory: MemoryOption = None,
    replay: ReplayOption = None,
    stream: StreamOption = True,
    fresh: FreshOption = False,
    compile: CompileOption = None,
    as_written: AsWrittenOption = False,
    timeout: TimeoutOption = 600,
    as_json: JsonOption = False,
) -> None:
    """Run a graph by a plan, check its outputs, and print predicted beside measured time."""
    from ape.report.run_table import render_run, summary_of
    from ape.report.trace import trace_of
    from ape.runtime.running import cluster_for_run, measure_run

    options, settings = constraints(pin, memory, replay), given_settings(set_)
    options |= {"whole": whole or (), "stream": stream}
    has_switch = replay is not None or compile is not None or not stream
    if plan_path and (pin or whole or memory or fresh or has_switch or method != MethodChoice.auto):
        raise InputError("--plan is run as it is, so it takes no options for making a plan")
    sources = {"graph file": Path(graph), "cluster file": cluster, "plan": plan_path}
    out, trace = checked_output(out, sources), checked_output(trace, sources | {"saved run": out})
    with output.stdout_reserved():
        machines, plan, home_only = chosen_cluster(cluster, workers), None, False
        if plan_path:
            plan = ape.Plan.load(plan_path)
            machines, home_only = cluster_for_run(plan, machines)
        with graph_and_workers(graph, as_written, machines, timeout, home_only, settings) as (
            loaded,
            running,
        ):
            if plan is None:
                profile = profile_with_progress(running, loaded, "numpy", fresh, compile=compile)
                for note in profile.record.notes:
                    output.complain(note)
                plan = _plan_despite_failures(profile, method, options)
            _, record = measure_run(running, loaded, plan, baseline=baseline)
    try:
        if out:
            record.save(out)
        if trace:
            write_atomically(trace, trace_of(record))
    finally:
        if as_json:
            output.print_json(summary_of(record))
        else:
            output.print_all(render_run(record))
    output.fail_with(record.mismatches)


def _plan_despite_failures(
    profile: "Profile", method: MethodChoice, options: dict[str, Any]
) -> "Plan":
    """A plan that avoids what crashed or hung. If that leaves none, a measurement has failed."""
    failures = failures_in(profile)
    try:
        plan = ape.schedule(profile, method.value, **options)
    except InputError as error:
        if failures:
            raise WorkerError(str(error)) from None
        raise
    if failures:
        others = f" ({len(failures) - 1:,} more failed)" if len(failures) > 1 else ""
        output.complain(f"warning: {failures[0]}{others}")
    return plan
