"""Which nodes and values of a graph at one setting are which at another."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.sweeps.machines import swept_machines
from ape.graph.record import GraphRecord, NodeRecord

# Two graphs count as one structure if their unpaired nodes, views and copies aside, take no more
# than this share of the time, and their unpaired weights no more than this share of the bytes.
_MOST_UNPAIRED_SECONDS = 0.03
_MOST_UNPAIRED_NBYTES = 0.01

_NUMBERS = re.compile(r"\d[\d.]*(e[+-]?\d+)?")  # an op's description may hold a size
_COPYING = re.compile("clone|copy|contiguous", re.IGNORECASE)


@dataclass(frozen=True)
class Alignment:
    """For the nodes and values of one graph, by name, their counterparts in `other`."""

    other: ProfileRecord
    nodes: dict[str, NodeRecord]
    values: dict[str, str]


def align(graph: GraphRecord, other: ProfileRecord) -> Alignment:
    """Pair nodes in order, by op, module and rank. Names shift when a node comes or goes."""
    ours, theirs = _outline(graph), _outline(other.graph)
    if ours == theirs:
        blocks = [(0, 0, len(ours))]
    else:
        matcher = SequenceMatcher(None, ours, theirs, autojunk=False)
        blocks = [(a, b, size) for a, b, size in matcher.get_matching_blocks()]
    pairs = [
        (graph.nodes[a + i], other.graph.nodes[b + i]) for a, b, size in blocks for i in range(size)
    ]
    values = {name: name for name in graph.inputs if name in other.graph.inputs}
    for side in ("outputs", "inputs"):  # an unpaired node's result is known by what reads it
        for node, twin in pairs:
            for value, counterpart in zip(getattr(node, side), getattr(twin, side), strict=True):
                values.setdefault(value, counterpart)
    unread = set(other.graph.leaves)
    values = {name: name for name in graph.leaves if name in unread} | values
    return Alignment(other, {node.name: twin for node, twin in pairs}, values)


def unpaired_nodes(record: ProfileRecord, alignment: Alignment) -> list[list[NodeRecord]]:
    """The nodes that only `record` has, and those that only the other has."""
    paired = set(alignment.nodes), {twin.name for twin in alignment.nodes.values()}
    return [
        [node for node in each.graph.nodes if node.name not in names]
        for each, names in zip((record, alignment.other), paired, strict=True)
    ]


def structural_difference(record: ProfileRecord, alignment: Alignment) -> str | None:
    """What one of the two graphs has that the other lacks, unless that is too little to matter."""
    records = record, alignment.other
    for each, nodes in zip(records, unpaired_nodes(record, alignment), strict=True):
        working = [node for node in nodes if not (node.views or _COPYING.search(node.op))]
        if working and _share_of_time(each, working) > _MOST_UNPAIRED_SECONDS:
            place = f" in {working[0].module}" if working[0].module else ""
            more = f" and {len(working) - 1:,} more" if working[1:] else ""
            return f"only one of them has {working[0].name}{place}{more}"
    paired_values = set(alignment.values), set(alignment.values.values())
    for each, paired in zip(records, paired_values, strict=True):
        graph = each.graph
        own = [name for name in graph.leaves if name not in paired]
        if sum(map(graph.nbytes, own)) > _MOST_UNPAIRED_NBYTES * sum(
            map(graph.nbytes, graph.leaves)
        ):
            return f"only one of them has {max(own, key=graph.nbytes)}"
    return None


def _outline(graph: GraphRecord) -> list[tuple[object, ...]]:
    ops = {op: _NUMBERS.sub("", op) for op in {node.op for node in graph.nodes}}
    kinds = {name: (value.dtype, len(value.shape)) for name, value in graph.values.items()}
    return [
        (ops[node.op], node.module, len(node.inputs), *map(kinds.get, node.outputs))
        for node in graph.nodes
    ]


def _share_of_time(record: ProfileRecord, nodes: list[NodeRecord]) -> float:
    """The most on any machine. Where no node has a time, it is their share of the nodes."""
    shares = []
    for machine in swept_machines(record):
        costs = record.costs[machine]
        seconds = {key: 0.0 if cost.reason else cost.seconds for key, cost in costs.items()}
        if total := sum(seconds[node.signature] for node in record.graph.nodes):
            shares.append(sum(seconds[node.signature] for node in nodes) / total)
    return max(shares, default=len(nodes) / len(record.graph.nodes))
