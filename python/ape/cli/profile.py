"""`ape profile` and `ape show`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ape
from ape.cli import output
from ape.cli.output import JsonOption
from ape.errors import InputError
from ape.files import check_writable

if TYPE_CHECKING:
    from ape.costs.profile import Profile

TopOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="List only the N costliest nodes.")
]


class CpuRunner(StrEnum):
    numpy = "numpy"
    compiled = "compiled"


def profile(
    graph: Annotated[str, typer.Argument(help="A graph file, or an example such as kalman.")],
    out: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the profile.")
    ] = None,
    cpu: Annotated[
        CpuRunner, typer.Option(help="Time NumPy calls, or PyTensor's compiled code.")
    ] = CpuRunner.numpy,
    as_written: Annotated[bool, typer.Option("--as-written", help="Skip graph rewrites.")] = False,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Give up on a node after this long.")
    ] = 600,
    top: TopOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure each node of a graph on every machine, and the links between them."""
    if Path(graph).suffix.lower() == ".json":
        ape.Profile.load(graph)  # says so if it is missing, damaged or too new
        raise InputError(f"{graph} is a profile, not a graph file; `ape show` prints it")
    if out is not None:
        out = out.absolute()  # the graph file may change directory
        check_writable(out)
        if out.exists() and Path(graph).exists() and out.samefile(graph):
            raise InputError(f"saving to {out} would overwrite the graph file")
    with output.stdout_reserved():
        loaded = ape.load_graph(graph, rewrite=not as_written)
        with output.progress_bars() as progress:
            result = ape.profile(loaded, cpu=cpu.value, timeout_seconds=timeout, progress=progress)
    try:
        if out is not None:
            result.save(out)
    finally:
        _print(result, top, as_json)
    if failures := _failures(result):
        output.complain("\n".join(f"error: {failure}" for failure in failures[:5]))
        raise typer.Exit(output.FAILED)


def show(
    path: Annotated[Path, typer.Argument(metavar="PROFILE", help="A saved profile.")],
    top: TopOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a saved profile. This needs no GPU and no PyTensor."""
    _print(ape.Profile.load(path), top, as_json)


def _print(result: "Profile", top: int | None, as_json: bool) -> None:
    from ape.report.profile_table import render_profile

    if as_json:
        output.print_json(result.record)
        for note in result.record.notes:
            output.complain(note)
    else:
        output.print_all(render_profile(result, top))


def _failures(result: "Profile") -> list[str]:
    costs = ((n, m, result.cost(n, m)) for m in result.machines for n in result.nodes)
    links = result.links.items()
    return [
        *(f"{node} has no time on {machine}: {c.reason}" for node, machine, c in costs if c.failed),
        *(f"{a} → {b} has no times: {link.reason}" for (a, b), link in links if link.reason),
    ]
