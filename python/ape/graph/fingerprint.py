"""A graph's fingerprint, by which plans, ranks and cached times know their graph."""

import hashlib
import math
from typing import NamedTuple

import msgspec

from ape.graph.graph import Graph, program_of
from ape.graph.record import GraphRecord
from ape.graph.recording import record_graph

_MOST_COUNTS = 8  # elements of a constant; a longer one is taken for data, and not for sizes
# Marks the digest of a graph with a user's op. Older ones covered its code, so they don't compare.
_USER_OPS_SUFFIX = "u"


class GraphKey(NamedTuple):
    """What the cost database files a record under, if the record depends on a whole graph."""

    digest: str
    cacheable: bool  # False if the graph holds a user's op, whose code may change between runs


def fingerprint_of(graph: Graph) -> str:
    """The fingerprint of a graph that has no record yet. Nothing is evaluated."""
    return graph_fingerprint(with_digests(record_graph(graph), graph))


def with_digests(record: GraphRecord, graph: Graph) -> GraphRecord:
    """The record, with digests of the graph's small integer constants and of its jobs.

    Graphs of one structure can do very different work, as loops of 10 and of 1,000 steps do.
    """
    program, dataless = program_of(graph), set(record.dataless)
    small = {
        name: "" if name in dataless else graph.frontend.arrays.digest(program.samples[name])
        for name in sorted(program.samples.keys() - {*record.inputs, *record.updates})
        if math.prod(record.values[name].shape) <= _MOST_COUNTS
        and any(kind in record.values[name].dtype for kind in ("int", "float"))
    }
    counts = [small.pop(name) for name in list(small) if "int" in record.values[name].dtype]
    jobs = [node.job.signature for node in program.nodes]
    for node in program.nodes:  # a float may be a size too, as in `arange`
        if any(name in small for name in node.args):
            deciding = (node.args[position] for position in node.job.value_dependent_args())
            jobs += [small[name] for name in deciding if name in small]
    jobs_digest = digest(jobs) + ("" if program.is_cacheable else _USER_OPS_SUFFIX)
    # An empty digest is compared with no other, so a plan fits whatever values are loaded later.
    return msgspec.structs.replace(
        record,
        counts_digest=digest(counts) if all(counts) else "",
        jobs_digest=jobs_digest if all(jobs) else "",
    )


def digests_differ(one: str, other: str) -> bool:
    """Whether two digests show a difference. An older file may lack one, or have another kind."""
    return len(one) == len(other) and one != other


def graph_fingerprint(graph: GraphRecord) -> str:
    return f"{structure_digest(graph)}-{graph.counts_digest}-{graph.jobs_digest}".rstrip("-")


def structure_digest(graph: GraphRecord) -> str:
    """A hash of the nodes, their wiring, and the shapes of the values that none of them makes."""
    nodes = [(node.name, node.op, node.inputs, node.outputs) for node in graph.nodes]
    leaves = [(name, graph.values[name].dtype, graph.values[name].shape) for name in graph.leaves]
    return digest((nodes, sorted(leaves), graph.inputs, graph.results, sorted(graph.resident)))


def digest(facts: object) -> str:
    """A hash of plain data whose repr is the same in every process."""
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()
