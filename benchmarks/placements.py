"""How much of each graph has a GPU form, and whether random placements give PyTensor's outputs.

python benchmarks/placements.py GRAPH_FILE...
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from scoreboard import Scoreboard

import ape
from ape.graph.graph import program_of
from ape.graph.recording import record_graph
from ape.runtime.executor import Executor
from ape.runtime.parts import parts_of
from ape.timings.nodes.evaluating import evaluate_all

PLACEMENTS, SMALL = 10, 8


def coverage(graph):
    """Of the nodes that read or write more than a few elements, how many have a GPU form."""
    evaluated = evaluate_all(program_of(graph), "numpy").values()
    large = [t.node for t in evaluated if any(np.size(x) > SMALL for x in (*t.args, *t.outputs))]
    return sum(node.gpu_form_if_any() is not None for node in large), len(large)


def pytensors_outputs(path, graph):
    """From the file's own graph, with no rewrites."""
    file = runpy.run_path(path)
    with pytensor.config.change_flags(cxx=""):
        function = pytensor.function(file["inputs"], file["outputs"], mode=Mode("vm", None))
        return function(*(graph.samples[value] for value in graph.inputs))


def run_placed(graph, placement, cluster):
    program = program_of(graph)
    [part] = parts_of(program, record_graph(graph), cluster, placement)
    executor = Executor(part)
    executor.keep(program.samples)
    return executor.call([program.samples[name] for name in part.fed])[: len(graph.outputs)]


def matching_placements(path, graph, rng):
    cluster, expected, matches = ape.local_cluster(), pytensors_outputs(path, graph), 0
    for _ in range(PLACEMENTS):
        share = rng.uniform(0.2, 0.9)
        placement = {
            node.name: "local-gpu" if rng.random() < share and node.gpu_form_if_any() else "local"
            for node in program_of(graph).nodes
        }
        pairs = zip(run_placed(graph, placement, cluster), expected, strict=True)
        matches += not any(graph.frontend.arrays.difference(*pair) for pair in pairs)
    return matches


if __name__ == "__main__":
    board, rng = Scoreboard(), np.random.default_rng(0)
    board.table("graph", f"nodes over {SMALL} elements with a GPU form", "placements that match")
    for path in sys.argv[1:]:
        graph = ape.load_graph(path)
        (covered, large), matches = coverage(graph), matching_placements(path, graph, rng)
        board.row(Path(path).stem, f"{covered} of {large}", f"{matches} of {PLACEMENTS}")
        board.check(f"{path}: 95% of nodes have a GPU form", covered >= 0.95 * large)
        board.check(f"{path}: every placement matches", matches == PLACEMENTS)
    board.finish()
