"""`ape sweep`."""

import sys
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

import typer

from ape.cli import output
from ape.cli.file_options import output_option
from ape.cli.measuring import SLOW_IMPORTS
from ape.cli.options import (
    AsWrittenOption,
    ClusterOption,
    DataKind,
    DataOption,
    FreshOption,
    OnlyOption,
    TimeoutOption,
    WorkersOption,
    chosen_cluster,
)
from ape.cli.output import JsonOption
from ape.cli.profile import CpuRunner
from ape.cli.saved_sweeps import print_sweep
from ape.cli.saving import checked_output
from ape.cli.settings import GridOption, given_grid
from ape.graph.settings import format_settings

if TYPE_CHECKING:
    from ape.costs.sweeps.points import SweepPoint
    from ape.costs.sweeps.sweep import Sweep

_SECONDS_BETWEEN_SAVES = 15


@output.once_for_the_job
def sweep(
    graph: Annotated[str, typer.Argument(help="A graph file that takes settings, or an example.")],
    set_: GridOption = None,
    out: Annotated[Path | None, output_option("Save the sweep.")] = None,
    refine: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help="Add at most N points where a curve bends. By default, a third of the grid's.",
        ),
    ] = None,
    cluster: ClusterOption = None,
    workers: WorkersOption = None,
    only: OnlyOption = None,
    data: DataOption = DataKind.auto,
    fresh: FreshOption = False,
    cpu: Annotated[
        CpuRunner, typer.Option(help="Time NumPy calls, or PyTensor's compiled code.")
    ] = CpuRunner.numpy,
    as_written: AsWrittenOption = False,
    timeout: TimeoutOption = 600,
    as_json: JsonOption = False,
) -> None:
    """Profile a graph at every combination of some settings, to predict any size among them."""
    from ape.frontends.loading import libraries_of
    from ape.timings.profiling import MIN_SAMPLES
    from ape.timings.sweep_graphs import Graphs
    from ape.timings.sweeping import SweepMeasurement
    from ape.workers.session import start_workers

    grid = given_grid(set_)
    out = checked_output(out, {"graph file": Path(graph), "cluster file": cluster})
    with output.stdout_reserved():
        machines, preload = chosen_cluster(cluster, workers), (*libraries_of(graph), *SLOW_IMPORTS)
        graphs = Graphs(graph, grid, rewrite=not as_written)
        measuring = SweepMeasurement(
            graphs, refine, cpu.value, MIN_SAMPLES, fresh, only, data.value
        )
        with output.progress_bars() as bars:
            result = measuring.run(
                start_workers(machines, timeout, preload), bars, _after_each_point(out)
            )
    try:
        if out is not None:
            result.save(out)
    finally:
        print_sweep(result, as_json)
    if measuring.interrupted:
        raise KeyboardInterrupt
    on_grid = (point for point in result.points if not point.refined)
    output.fail_with([f"{format_settings(p.settings)}: {p.reason}" for p in on_grid if p.reason])


def _after_each_point(out: Path | None) -> Callable[["SweepPoint", "Sweep"], None]:
    """Log progress where no bars are drawn, and save now and then, in case ape is killed."""
    saved_at = -float("inf")

    def after(point: "SweepPoint", so_far: "Sweep") -> None:
        nonlocal saved_at
        if not sys.stderr.isatty():
            count = f"{so_far.points.index(point) + 1} of {len(so_far.points)}"
            outcome = "failed at" if point.reason else "measured"
            output.complain(f"{outcome} {format_settings(point.settings)} ({count})")
        if out and point.profile and monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
            so_far.save(out)
            saved_at = monotonic()

    return after
