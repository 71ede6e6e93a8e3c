"""`ape compare`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ape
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
        typer.Option(
            metavar="5%",
            help="Exit 1 if a machine's total, a node or a link is slower by more than this.",
        ),
    ] = None,
    fail_over_memory: Annotated[
        str | None,
        typer.Option(
            metavar="5%", help="Exit 1 if a machine's peak memory grew by more than this."
        ),
    ] = None,
    as_markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare two profiles: each machine's total time and memory, then its nodes and links."""
    from ape.report.comparison_table import markdown, render_comparison
    from ape.units import parse_share

    if as_markdown and as_json:
        raise InputError("give --markdown or --json, not both")
    result = ape.compare(old, new)
    failures = result.failures(fail_over, memory_over=fail_over_memory)
    if as_json:
        output.print_json({"failure": "; ".join(failures) or None, **vars(result)})
    elif as_markdown:
        sys.stdout.buffer.write(markdown(result, failures).encode())
    else:
        output.print_all(render_comparison(result))
    if fail_over is not None:
        _warn_of_noisy_rises(result, parse_share(fail_over))
    output.fail_with(failures)


def _warn_of_noisy_rises(result: "Comparison", limit: float) -> None:
    times = (time for total in result.totals for time in total.times)
    totals = sum(time.exceeds(limit) and not time.regressed(limit) for time in times)
    rows = sum(row.verdict == "noisy" and row.exceeds(limit) for row in result.rows)
    counts = {"the totals": totals, f"{len(result.rows):,} rows": rows}
    if risen := " and ".join(f"{count:,} of {what}" for what, count in counts.items() if count):
        output.complain(
            f"warning: {risen} rose by more than {limit * 100:g}%, but are too noisy to tell; "
            "use a quieter host, or folders of repeated profiles"
        )
