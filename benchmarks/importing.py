"""How the time to import and profile a graph grows with its nodes. It needs no GPU.

python benchmarks/importing.py [pytensor] [torch]

Each case runs in a new process, after a tiny graph has paid for loading the library. The arrays are
small, so that ape's own work per node is what shows. A profile's time includes starting its worker,
so the table also gives the growth of the import alone. That is mostly the library's own rewriting
or export.
"""

import importlib.util
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from scoreboard import Scoreboard

import ape

SIZES = 500, 5000
MOST_GROWTH = 15
WIDTH = 8


def chain(x, layer, count):
    for index in range(count):
        x = layer(x, index)
    return [x]


def fan(x, layer, count):
    """Every layer reads the input, and gives an output."""
    return [layer(x, index) for index in range(count)]


def total(x, layer, count):
    """A fan whose results are added one by one, as the terms of a log-density are."""
    return [sum(fan(x, layer, 2 * count // 3))]


def pytensor_import(shape, nodes, kind, rewrite):
    import pytensor.tensor as pt

    x, *weights = inputs = [pt.dmatrix(f"x{index}") for index in range(1 + nodes // 2)]
    layers = {
        "dense": lambda y, index: pt.tanh(y @ weights[index]),
        "elementwise": lambda y, index: pt.tanh(y + weights[index]),
    }
    outputs, shapes = shape(x, layers[kind], nodes // 2), dict.fromkeys(inputs, (WIDTH, WIDTH))
    return lambda: ape.from_theano(inputs, outputs, shapes, rewrite=rewrite)


def torch_import(shape, nodes, kind):
    import torch

    layers = {
        "dense": lambda linear, y: linear(y).tanh(),
        "in-place": lambda linear, y: y.mul_(0.5).add_(linear.bias),
        "sliced": lambda linear, y: linear(y[:2]),
        "functionalised": lambda linear, y: (y := linear(y), y[0].relu_())[0],
    }

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            linears = (torch.nn.Linear(WIDTH, WIDTH) for _ in range(nodes // 2))
            self.linears = torch.nn.ModuleList(linears)

        def forward(self, x):
            return shape(x + 1, lambda y, index: layers[kind](self.linears[index], y), nodes // 2)

    model, x = Model(), torch.ones(WIDTH, WIDTH)
    return lambda: ape.from_torch(model, (x,))


CASES = {
    "pytensor": {
        f"{shape.__name__} of {kind} layers, {how}": partial(
            pytensor_import, shape, kind=kind, rewrite=how == "rewritten"
        )
        for how in ("as written", "rewritten")
        for shape, kind in [
            (chain, "dense"),
            (chain, "elementwise"),
            (fan, "dense"),
            (total, "dense"),
        ]
    },
    "torch": {
        f"{shape.__name__} of {kind} layers": partial(torch_import, shape, kind=kind)
        for shape, kind in [
            (chain, "dense"),
            (chain, "in-place"),
            (chain, "functionalised"),
            (fan, "dense"),
            (total, "sliced"),
        ]
    },
}


def measure(library, case, nodes):
    """The graph's nodes, the seconds to import it, and the seconds to profile it."""
    CASES[library][case](10)()
    make_graph = CASES[library][case](nodes)
    start = time.perf_counter()
    graph = make_graph()
    count, imported = len(graph.nodes), time.perf_counter()
    ape.profile(graph, ape.Cluster({"local": {}}), fresh=True)
    return count, imported - start, time.perf_counter() - imported


def in_a_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


if __name__ == "__main__":
    board = Scoreboard(needs_gpu=False)
    board.table("graph", "nodes", "import, s", "profile, s", "growth of the import", "of both")
    for library in sys.argv[1:] or filter(importlib.util.find_spec, CASES):
        for case in CASES[library]:
            small, large = (in_a_new_process(library, case, nodes) for nodes in SIZES)
            counts, imports, profiles = zip(small, large, strict=True)
            growth = sum(large[1:]) / sum(small[1:])
            board.row(
                f"{library}: {case}",
                "{:,} → {:,}".format(*counts),
                "{:.2f} → {:.2f}".format(*imports),
                "{:.2f} → {:.2f}".format(*profiles),
                f"{imports[1] / imports[0]:.1f}",
                f"{growth:.1f}",
            )
            target = f"{library}: {case}: at most {MOST_GROWTH} times the time"
            board.check(target, growth <= MOST_GROWTH)
    board.finish()
