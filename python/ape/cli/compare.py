"""`ape compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ape.cli import output
from ape.cli.output import JsonOption
from ape.errors import InputError

if TYPE_CHECKING:
    from ape.costs.comparing.comparison import Comparison


def compare(
    old: Annotated[Path, typer.Argument(help="The earlier profile, or a folder of repeats.")],
    new: Annotated[Path, typer.Argument(help="The later one, or a folder.")],
    fail_over: Annotated[
        str | None,
        typer.Option(metavar="5%", help="Exit 1 if a time is slower by more than this, or lost."),
    ] = None,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Say which nodes and links got faster or slower between two profiles."""
    from ape.costs.comparing import comparison
    from ape.costs.comparing.repeats import load_best
    from ape.report.comparison_table import markdown, render_comparison
    from ape.units import parse_share

    if as_markdown and as_json:
        raise InputError("give --markdown or --json, not both")
    limit = None if fail_over is None else parse_share(fail_over)
    result = comparison.compare(load_best(old), load_best(new))
    failure = None if limit is None else _failure(result, limit)
    if as_json:
        output.print_json({"failure": failure, **vars(result)})
    elif as_markdown:
        sys.stdout.buffer.write(markdown(result, failure).encode())
    else:
        output.print_all(render_comparison(result))
    if limit is not None:
        _mention_unproven(result, limit)
    output.fail_with([failure] if failure else [])


def _failure(result: "Comparison", limit: float) -> str | None:
    if all(row.kind == "link" for row in result.rows):
        return "no node could be compared"
    if count := len(result.regressions(limit)):
        return f"{count:,} of {len(result.rows):,} rows regressed by more than {limit * 100:g}%"
    return None


def _mention_unproven(result: "Comparison", limit: float) -> None:
    if count := sum(row.verdict == "noisy" and row.exceeds(limit) for row in result.rows):
        output.complain(
            f"warning: {count:,} of {len(result.rows):,} rows rose by more than {limit * 100:g}%, "
            "but are too noisy to tell; use a quieter host, or folders of repeated profiles"
        )
