"""`ape show`, whose options and printing `ape profile` shares."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import output_option
from ape.cli.output import JsonOption
from ape.cli.saved_costs import CostsArgument, load_at
from ape.cli.saved_sweeps import FitMemoryOption, print_sweep
from ape.cli.saving import checked_output
from ape.cli.settings import SetOption
from ape.errors import InputError, warn_unused

if TYPE_CHECKING:
    from ape.costs.profile import Profile
    from ape.costs.table import CostTable

TopOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="List only the N costliest rows.")
]


class Grouping(StrEnum):
    node = "node"
    module = "module"
    op = "op"
    phase = "phase"
    line = "line"
    variable = "variable"
    kernel = "kernel"


ByOption = Annotated[
    Grouping,
    typer.Option(
        help="Give each node, module, op, phase, source line, random variable or GPU kernel a row."
    ),
]
DepthOption = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Group by the first N parts of modules' paths."),
]


def show(
    path: CostsArgument,
    top: TopOption = None,
    by: ByOption = Grouping.node,
    depth: DepthOption = None,
    set_: SetOption = None,
    memory: FitMemoryOption = None,
    out: Annotated[Path | None, output_option("Save the profile that --set chooses.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a profile, cost table or sweep; or with --set, a sweep's profile at those settings.

    This needs no GPU and no graph library.
    """
    by, out = chosen_grouping(by, depth), checked_output(out, {"file that is shown": path})
    result = load_at(path, set_, memory)
    if isinstance(result, ape.Sweep):
        if out or top or by is not Grouping.node:
            raise InputError(
                "-o, --top, --by and --depth are for one profile: choose it with --set"
            )
        print_sweep(result, as_json)
        return
    if isinstance(result, ape.CostTable) and by is not Grouping.node:
        raise InputError("--by and --depth are for a profile: a cost table has no ops or modules")
    if out:
        result.save(out)
    if isinstance(result, ape.CostTable):
        _print_table(result, top, as_json)
    else:
        print_profile(result, top, by, depth, as_json)


def chosen_grouping(by: Grouping, depth: int | None) -> Grouping:
    if depth and by not in (Grouping.node, Grouping.module):
        raise InputError(f"--depth is for modules, and can't go with --by {by}")
    return Grouping.module if depth else by


def print_profile(
    result: "Profile", top: int | None, by: Grouping, depth: int | None, as_json: bool
) -> None:
    from msgspec import to_builtins

    from ape.costs.formats.profile_file import packed
    from ape.report.estimates import estimates_of
    from ape.report.profile_table import render_profile

    if as_json:
        if top or by is not Grouping.node:
            warn_unused("--top, --by and --depth with --json, which prints the whole profile")
        output.print_json(to_builtins(packed(result.record)) | {"estimates": estimates_of(result)})
        for note in result.record.notes:
            output.complain(note)
    else:
        output.print_all(render_profile(result, top, by.value, depth))


def _print_table(table: "CostTable", top: int | None, as_json: bool) -> None:
    from ape.report.cost_table import render_table

    if as_json:
        if top:
            warn_unused("--top with --json, which prints the whole table")
        output.print_json(table.to_dict())
    else:
        output.print_all(render_table(table, top))
