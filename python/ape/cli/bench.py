"""`ape bench`."""

from typing import Annotated

import typer

from ape.cli import output
from ape.cli.output import JsonOption


def bench(
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Vary the launch shape of an addition and two copies.")
    ] = False,
    device: Annotated[int, typer.Option(min=0, metavar="N", help="The GPU's number.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Measure a GPU's limits, and how near ape's kernels and transfers come to them."""
    from ape.report.bench_table import render_bench
    from ape.timings.bench.measuring import run_bench

    with output.progress_bars() as progress:
        result = run_bench(device, sweep, progress)
    if as_json:
        output.print_json(result)
    else:
        output.print_all(render_bench(result))
