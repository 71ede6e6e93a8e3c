"""`ape show`, whose options and printing `ape profile` shares."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import ProfileArgument
from ape.cli.output import JsonOption
from ape.errors import InputError, warn_unused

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


def show(
    path: ProfileArgument,
    top: TopOption = None,
    by: ByOption = Grouping.node,
    depth: DepthOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a saved profile. This needs no GPU and no graph library."""
    print_profile(ape.Profile.load(path), top, chosen_grouping(by, depth), depth, as_json)


def chosen_grouping(by: Grouping, depth: int | None) -> Grouping:
    if depth and by is Grouping.op:
        raise InputError("--depth is for modules, and can't go with --by op")
    return Grouping.module if depth else by


def print_profile(
    result: "Profile", top: int | None, by: Grouping, depth: int | None, as_json: bool
) -> None:
    from msgspec import to_builtins

    from ape.report.estimates import estimates_of
    from ape.report.profile_table import render_profile

    if as_json:
        if top or by is not Grouping.node:
            warn_unused("--top, --by and --depth with --json, which prints the whole profile")
        output.print_json(to_builtins(result.record) | {"estimates": estimates_of(result)})
        for note in result.record.notes:
            output.complain(note)
    else:
        output.print_all(render_profile(result, top, by.value, depth))
