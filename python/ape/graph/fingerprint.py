"""A graph's fingerprint, by which plans, ranks and cached times know their graph."""

import hashlib
import math
from typing import NamedTuple

import msgspec

from ape.graph.graph import Graph, program_of
from ape.graph.record import GraphRecord
from ape.graph.recording import record_graph

_MOST_COUNTS = 8  # a longer constant is data


class GraphKey(NamedTuple):
    """What the cost database files a record under, if the record depends on a whole graph."""

    digest: str
    cacheable: bool  # False if the graph holds a user's op, whose code may change between runs


def fingerprint_of(graph: Graph) -> str:
    """The fingerprint of a graph that has no record yet. Nothing is evaluated."""
    return graph_fingerprint(with_digests(record_graph(graph), graph))


def with_digests(record: GraphRecord, graph: Graph) -> GraphRecord:
    """Graphs of one outline can do very different work, as loops of 10 and of 1,000 steps do."""
    program = program_of(graph)
    small = {
        name: graph.frontend.arrays.digest(program.samples[name])
        for name in sorted(program.samples.keys() - {*record.inputs, *record.updates})
        if math.prod(record.values[name].shape) <= _MOST_COUNTS
        and any(kind in record.values[name].dtype for kind in ("int", "float"))
    }
    counts = [small.pop(name) for name in list(small) if "int" in record.values[name].dtype]
    jobs = [task.job.signature for task in program.nodes]
    for task in program.nodes:  # a float may be a size too, as in `arange`
        if any(name in small for name in task.args):
            jobs += [
                small[name]
                for i in task.job.value_dependent_args()
                if (name := task.args[i]) in small
            ]
    return msgspec.structs.replace(record, counts_digest=digest(counts), jobs_digest=digest(jobs))


def graph_fingerprint(graph: GraphRecord) -> str:
    return f"{structure_digest(graph)}-{graph.counts_digest}-{graph.jobs_digest}".rstrip("-")


def structure_digest(graph: GraphRecord) -> str:
    """Of the nodes, how they are joined, and the shapes of the values that none of them makes."""
    nodes = [(node.name, node.op, node.inputs, node.outputs) for node in graph.nodes]
    leaves = [(name, graph.values[name].dtype, graph.values[name].shape) for name in graph.leaves]
    return digest((nodes, sorted(leaves), graph.inputs, graph.results, sorted(graph.resident)))


def digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()
