"""`ape profile` and `ape show`."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ape
from ape.cli import output
from ape.cli.measuring import measure
from ape.cli.options import ClusterOption, FreshOption, TimeoutOption, WorkersOption, chosen_cluster
from ape.cli.output import JsonOption
from ape.errors import InputError
from ape.files import check_writable

if TYPE_CHECKING:
    from ape.costs.profile import Profile

TopOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="List only the N costliest rows.")
]


class Grouping(StrEnum):
    node = "node"
    module = "module"
    op = "op"


ByOption = Annotated[Grouping, typer.Option(help="Give each node, module or op a row.")]
DepthOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Group by the first N parts of modules' paths."),
]


class CpuRunner(StrEnum):
    numpy = "numpy"
    compiled = "compiled"


@output.once_for_the_job
def profile(
    graph: Annotated[str, typer.Argument(help="A graph file, a .pt2, or an example: kalman.")],
    out: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the profile.")
    ] = None,
    cluster: ClusterOption = None,
    workers: WorkersOption = None,
    fresh: FreshOption = False,
    cpu: Annotated[
        CpuRunner, typer.Option(help="Time NumPy calls, or PyTensor's compiled code.")
    ] = CpuRunner.numpy,
    as_written: Annotated[bool, typer.Option("--as-written", help="Skip graph rewrites.")] = False,
    timeout: TimeoutOption = 600,
    top: TopOption = None,
    by: ByOption = Grouping.node,
    depth: DepthOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each node of a graph on every machine, and the links between them."""
    from ape.frontends.loading import libraries_of

    by = _grouping(by, depth)
    if Path(graph).suffix.lower() == ".json":
        ape.Profile.load(graph)  # says so if it is missing, damaged or too new
        raise InputError(f"{graph} is a profile, not a graph file; `ape show` prints it")
    if out is not None:
        out = out.absolute()  # the graph file may change directory
        check_writable(out)
        for source, kind in ((Path(graph), "graph"), (cluster, "cluster")):
            if source and source.exists() and out.exists() and out.samefile(source):
                raise InputError(f"saving to {out} would overwrite the {kind} file")
    load = partial(ape.load_graph, graph, rewrite=not as_written)
    with output.stdout_reserved():
        machines = chosen_cluster(cluster, workers)
        _, result = measure(load, machines, cpu.value, timeout, fresh, libraries_of(graph))
    try:
        if out is not None:
            result.save(out)
    finally:
        _print(result, top, by, depth, as_json)
    output.fail_with(_failures(result))


def show(
    path: Annotated[Path, typer.Argument(metavar="PROFILE", help="A saved profile.")],
    top: TopOption = None,
    by: ByOption = Grouping.node,
    depth: DepthOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a saved profile. This needs no GPU and no graph library."""
    _print(ape.Profile.load(path), top, _grouping(by, depth), depth, as_json)


def _grouping(by: Grouping, depth: int | None) -> Grouping:
    if depth and by is Grouping.op:
        raise InputError("--depth is for modules, and can't go with --by op")
    return Grouping.module if depth else by


def _print(
    result: "Profile", top: int | None, by: Grouping, depth: int | None, as_json: bool
) -> None:
    from ape.report.profile_table import render_profile

    if as_json:
        output.print_json(result.record)
        for note in result.record.notes:
            output.complain(note)
    else:
        output.print_all(render_profile(result, top, by.value, depth))


def _failures(result: "Profile") -> list[str]:
    costs = ((n, m, result.cost(n, m)) for m in result.machines for n in result.nodes)
    links = result.links.items()
    return [
        *(f"{node} has no time on {machine}: {c.reason}" for node, machine, c in costs if c.failed),
        *(f"{a} → {b} has no times: {link.reason}" for (a, b), link in links if link.reason),
    ]
