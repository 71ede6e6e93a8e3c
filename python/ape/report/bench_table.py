"""`ape bench` on the terminal, with each rate plotted as a bar against its limit."""

from collections.abc import Iterator, Mapping

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ape.costs.projecting.card import Card
from ape.report.text import plain
from ape.timings.bench.measuring import ELEMENTS_PER_THREAD, SIDE, Bench, MeasuredRate
from ape.units import format_seconds


def render_bench(bench: Bench) -> Iterator[RenderableType]:
    limits = bench.limits
    yield from _limits(limits.gpu, limits.copy_bytes_per_second, limits.flops_per_second)
    yield Text(
        f"launch          {format_seconds(limits.launch_seconds)} on the GPU, "
        f"{format_seconds(limits.launch_host_seconds)} on the host"
    )
    if bench.kernels:
        yield _rates(f"kernel, {SIDE}×{SIDE} float32", "of a device copy", bench.kernels)
        yield _rates("transfer", "of a pinned copy", bench.transfers)
    for operation in dict.fromkeys(rate.name for rate in bench.sweep):
        yield _sweep(operation, [rate for rate in bench.sweep if rate.name == operation])
    rates = (*bench.kernels, *bench.transfers, *bench.sweep)
    for warning in dict.fromkeys(
        f"~ {rate.name}: {text}" for rate in rates for text in rate.warnings
    ):
        yield plain(warning)


def render_card(card: Card) -> Iterator[RenderableType]:
    yield from _limits(card.name, card.copy_bytes_per_second, card.flops_per_second)
    yield Text(f"linear layers   {len(card.products)} shapes, with a hot cache and a cold one")
    yield from (plain(f"~ {warning}") for warning in card.warnings)


def _limits(gpu: str, bytes_per_second: float, rates: Mapping[str, float]) -> Iterator[Text]:
    flops = (f"{rate / 1e12:.1f} TFLOP/s in {dtype}" for dtype, rate in rates.items())
    yield plain(gpu, "bold")
    yield Text(f"device copy     {bytes_per_second / 1e9:,.0f} GB/s, read and written")
    yield Text(f"matrix product  {', '.join(flops)}")


def _rates(heading: str, limit: str, rates: list[MeasuredRate]) -> Table:
    table = Table(heading, box=box.SIMPLE, pad_edge=False)
    for column in ("time", "GB/s", limit):
        table.add_column(column, justify="right")
    table.add_column()
    for rate in rates:
        time = format_seconds(rate.seconds)
        table.add_row(rate.name, time, _gigabytes(rate), f"{rate.share:.0%}", _bar(rate, 20))
    return table


def _sweep(operation: str, rates: list[MeasuredRate]) -> Table:
    headings = (f"{count} for each thread" for count in ELEMENTS_PER_THREAD)
    title = f"{operation}, GB/s"
    table = Table(
        "threads", *headings, box=box.SIMPLE, pad_edge=False, title=title, title_justify="left"
    )
    for threads in dict.fromkeys(rate.block_size for rate in rates):
        row = (rate for rate in rates if rate.block_size == threads)
        table.add_row(str(threads), *(f"{_gigabytes(rate):>6} {_bar(rate, 10)}" for rate in row))
    return table


def _gigabytes(rate: MeasuredRate) -> str:
    gigabytes = rate.bytes_per_second / 1e9
    return f"{'~' * bool(rate.warnings)}{gigabytes:,.{int(gigabytes < 100)}f}"


def _bar(rate: MeasuredRate, full_width: int) -> str:
    whole, eighths = divmod(round(min(rate.share, 1.1) * full_width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip()
