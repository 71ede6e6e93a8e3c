"""Projected times of matrix products, against a table of those measured on several GPUs.

    python benchmarks/projected_products.py TABLE.csv h100=3350,989 h200=4800,989 a100=2039,312

The table has the columns m, n and k, and for each GPU the microseconds of a linear layer in
bfloat16; a cell may be empty. Each GPU is given with its data sheet's GB/s and dense bfloat16
TFLOP/s, and ape is told nothing else about it. The first is the source, unless --source names one.

The source's column becomes a profile, which is projected onto each other GPU twice: by the data
sheet alone, and by a card. The card has the table's nearest rows to those that `ape bench -o`
times, and no row of it is scored. It needs no GPU.

The method was designed on the weight shapes that `--part design` selects.
"""

import argparse
import csv
import math
import statistics
import zlib
from pathlib import Path

from scoreboard import Scoreboard

from ape.costs import uncertainty
from ape.costs.formats import profile_file
from ape.costs.projecting import card
from ape.costs.projecting.card import Card, Product, ProductShape
from ape.costs.projecting.card_shapes import card_shapes
from ape.costs.projecting.catalogue import DataSheet
from ape.costs.projecting.products import half_work
from ape.costs.projecting.projection import project_onto
from ape.costs.projecting.targets import from_card, from_data_sheet
from ape.costs.records import Cost, MachineRecord
from ape.errors import ApeError
from ape.files import read_text
from ape.graph.op_key import OpKey
from ape.graph.protocols import Layout
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord

MOST_ERROR = {"card": 0.08, "data sheet": 0.158}
LEAST_INSIDE = 0.8


def data_sheet(text):
    name, _, figures = text.partition("=")
    try:
        bandwidth, rate = map(float, figures.split(","))
    except ValueError:
        bandwidth = rate = math.nan
    if not (0 < bandwidth < math.inf and 0 < rate < math.inf):
        raise argparse.ArgumentTypeError(f"write NAME=GB/S,TFLOP/S, as h100=3350,989, not {text}")
    return DataSheet(name=name, gb_per_second=bandwidth, tflops={"bfloat16": rate}, source="given")


def read_table(path, gpus):
    """For each GPU, its seconds by shape."""
    rows, times = csv.DictReader(read_text(path).splitlines()), {gpu: {} for gpu in gpus}
    if missing := [name for name in (*"mnk", *gpus) if name not in (rows.fieldnames or ())]:
        raise ValueError(f"it has no column {missing[0]!r}, only {rows.fieldnames}")
    for row in rows:
        shape = ProductShape(*(int(row[name]) for name in "mnk"))
        for gpu in gpus:
            if (microseconds := float((row[gpu] or "").strip() or "nan")) > 0:
                times[gpu][shape] = microseconds * 1e-6
    return times


def is_in(part, shape):
    in_design = zlib.crc32(f"{shape.n}x{shape.k}".encode()) % 2 == 0
    return part == "all" or in_design == (part == "design")


def profile_of(times):
    """A node for each product. Its signature is its shape, as text."""
    nodes, values, keys, costs = [], {}, {}, {}
    for shape, seconds in times.items():
        name, (m, n, k) = str(shape), shape
        layouts = [
            Layout("bfloat16", (a, b), (2 * b, 2), 2 * a * b) for a, b in ((m, k), (n, k), (m, n))
        ]
        names = tuple(f"{part} of {name}" for part in ("rows", "weight", "result"))
        for value, layout in zip(names, layouts, strict=True):
            values[value] = ValueRecord(layout.dtype, layout.shape, layout.nbytes)
        nodes.append(NodeRecord(name, "linear", name, names[:2], names[2:]))
        inputs, outputs = tuple(layouts[:2]), tuple(layouts[2:])
        keys[name] = OpKey(
            op="linear", job_digest="", inputs=inputs, outputs=outputs, work=half_work(shape)
        )
        costs[name] = Cost(seconds=seconds, samples=1)
    return profile_file.ProfileRecord(
        format=profile_file.FORMAT,
        version=profile_file.VERSION,
        created="",
        cpu_runner="numpy",
        cache_mode="hot",
        home="cpu",
        graph=GraphRecord(
            name="table", rewritten=False, inputs=(), outputs=(), values=values, nodes=tuple(nodes)
        ),
        machines={
            "cpu": MachineRecord(type="cpu", hardware={}, versions={}),
            "gpu": MachineRecord(type="gpu", host="cpu", hardware={}, versions={}),
        },
        costs={"cpu": dict.fromkeys(costs, Cost(reason="not measured")), "gpu": costs},
        op_keys=keys,
        links=(),
    )


def card_of(sheet, times):
    """A table has no copies, so the card's limits are the data sheet's. It takes at most half."""
    unused = {shape: [math.log(length) for length in shape] for shape in times}
    products = []
    for wanted in card_shapes()[: len(times) // 2]:
        place = [math.log(length) for length in wanted]
        nearest = min(unused, key=lambda shape: math.dist(unused[shape], place))
        products.append(Product(*nearest, times[nearest]))
        del unused[nearest]
    limits = from_data_sheet(sheet).roofline
    return Card(
        format=card.FORMAT,
        version=card.VERSION,
        name="a GPU in the table",  # so that the catalogue adds nothing
        copy_bytes_per_second=limits.bytes_per_second,
        flops_per_second=dict(limits.flops_per_second),
        products=tuple(products),
    )


def scores(profile, source, target, truths):
    """Each product's error, and the share that its interval holds, and that interval's width."""
    costs = project_onto(profile, "gpu", target, from_data_sheet(source).roofline).costs["gpu"]
    errors, inside, widths = [], [], []
    for shape, truth in truths.items():
        cost = costs[str(shape)]
        factor = 1 + uncertainty.of_node(cost, uncertainty.ON_GPU)  # as in estimates and plans
        errors.append(abs(cost.seconds / truth - 1))
        inside.append(cost.seconds / factor <= truth <= cost.seconds * factor)
        widths.append(factor - 1)
    return errors, statistics.fmean(inside), statistics.median(widths)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("sheets", nargs="+", type=data_sheet, metavar="NAME=GB/S,TFLOP/S")
    parser.add_argument("--source", metavar="NAME", help="the GPU to project from")
    parser.add_argument("--part", choices=("all", "design", "held-out"), default="all")
    options = parser.parse_args()
    sheets = {sheet.name: sheet for sheet in options.sheets}
    try:
        times = read_table(options.table, sheets)
    except (ApeError, TypeError, ValueError) as error:
        parser.error(f"{options.table} can't be read: {error}")
    source = sheets.pop(options.source or next(iter(sheets)), None)
    if not (source and sheets):
        parser.error("give the figures of the source, and of at least one other GPU")

    board, means = Scoreboard(needs_gpu=False), {basis: [] for basis in MOST_ERROR}
    headings = "products", "mean error", "median", "inside the interval", "its median width"
    board.table(f"from {source.name} to", "by", *headings)
    for name, sheet in sheets.items():
        own = card_of(sheet, times[name])
        shapes = (times[name].keys() & times[source.name]) - {each.shape for each in own.products}
        truths = {shape: times[name][shape] for shape in shapes if is_in(options.part, shape)}
        if not truths:
            parser.error(f"{name} and {source.name} have too few products in common")
        profile = profile_of({shape: times[source.name][shape] for shape in truths})
        for target in (from_card(own, "the table"), from_data_sheet(sheet)):
            errors, inside, width = scores(profile, source, target, truths)
            means[target.basis].append(statistics.fmean(errors))
            by = f"a card of {len(own.products)}" if target.products else target.basis
            figures = statistics.fmean(errors), statistics.median(errors), inside
            board.row(name, by, len(errors), *(f"{x:.1%}" for x in figures), f"±{width:.0%}")
            board.check(f"{name}, {by}: {LEAST_INSIDE:.0%} inside", inside >= LEAST_INSIDE)
    board.table("by", "average of the mean errors", "target")
    for basis, most in MOST_ERROR.items():
        average = statistics.fmean(means[basis])
        board.row(basis, f"{average:.1%}", f"{most:.1%}")
        board.check(f"{basis}: an average of {most:.1%}", average <= most)
    board.finish()


if __name__ == "__main__":
    main()
