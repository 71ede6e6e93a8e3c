"""Links on the terminal."""

from collections.abc import Iterable

from rich import box
from rich.table import Table

from ape.costs.links import Link
from ape.report.text import plain
from ape.units import format_bytes, format_seconds

_SIZES = (8, 32 << 10, 1 << 20, 64 << 20)


def link_table(links: Iterable[Link]) -> Table:
    table = Table(box=box.SIMPLE, pad_edge=False, collapse_padding=True)
    table.add_column("link", overflow="fold")
    for heading in (*map(format_bytes, _SIZES), "largest"):
        table.add_column(heading, justify="right")
    for link in links:
        name = plain(f"{link.source} → {link.destination}")
        if link.reason is not None:
            table.add_row(name + plain(f" failed: {link.reason}", "red"))
            continue
        last = link.points[-1]
        rate = f"{last.nbytes / last.seconds / 1e9:.3g} GB/s" if last.seconds else ""
        table.add_row(name, *(format_seconds(link.seconds(size)) for size in _SIZES), rate)
    return table
