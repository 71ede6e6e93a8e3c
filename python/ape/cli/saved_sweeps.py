"""What `ape show` and `ape report` do with a sweep."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ape.cli import output
from ape.files import write_atomically

if TYPE_CHECKING:
    from ape.costs.sweeps.sweep import Sweep

FitMemoryOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Say what fits in this much memory: 24GiB.")
]


def print_sweep(sweep: "Sweep", as_json: bool) -> None:
    from ape.report.sweep_table import render_sweep, summary_of

    if as_json:
        output.print_json(summary_of(sweep))
    else:
        output.print_all(render_sweep(sweep))


def report_sweep(sweep: "Sweep", out: Path, as_json: bool) -> None:
    from ape.report.html.page import sweep_page
    from ape.report.sweep_table import summary_of
    from ape.report.text import plain

    write_atomically(out, sweep_page(sweep).encode())
    if as_json:
        output.print_json({"path": str(out), **summary_of(sweep)})
    else:
        output.print_all([plain(f"wrote {out}")])
