"""Telling whether a plan was made for this graph."""

import hashlib

from ape.costs.records import GraphRecord
from ape.errors import InputError
from ape.scheduling.plan import Execution, Plan
from ape.units import format_shape


def graph_fingerprint(graph: GraphRecord) -> str:
    """Of the nodes, how they are joined, and the shapes of the values that none of them makes."""
    nodes = [(node.name, node.op, node.inputs, node.outputs) for node in graph.nodes]
    leaves = [(name, graph.values[name].dtype, graph.values[name].shape) for name in graph.leaves]
    return digest((nodes, sorted(leaves), graph.inputs, graph.results, sorted(graph.resident)))


def digest(facts: object) -> str:
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()


def check_plan_is_for(plan: Plan, graph: GraphRecord) -> Execution:
    execution, cure = plan.execution, "profile and schedule this one"
    if execution is None:
        raise InputError("the plan was made from a cost table, so it is for no graph")
    if list(execution.inputs) == list(graph.inputs):
        for name, planned in execution.inputs.items():
            given = graph.values[name]
            if (given.dtype, given.shape) != (planned.dtype, planned.shape):
                raise InputError(
                    f"the plan was made for other shapes: there {name} is {planned.dtype} "
                    f"{format_shape(planned.shape)}, and here {given.dtype} "
                    f"{format_shape(given.shape)}; {cure}"
                )
    if execution.graph_fingerprint != graph_fingerprint(graph):
        other = "another graph" if execution.graph != graph.name else "another version of the graph"
        raise InputError(
            f"the plan was made for {other}, {execution.graph}, of {len(execution.sequence)} nodes "
            f"(this one has {len(graph.nodes)}; rewrites differ between library versions); {cure}"
        )
    _check_sequence(execution, graph)
    return execution


def _check_sequence(execution: Execution, graph: GraphRecord) -> None:
    """A plan may have been edited."""
    nodes, ready = {node.name: node for node in graph.nodes}, set(graph.leaves)
    if sorted(execution.sequence) != sorted(nodes):
        raise InputError("the plan's `sequence` doesn't have each of the graph's nodes once")
    for name in execution.sequence:
        if missing := set(nodes[name].inputs) - ready:
            raise InputError(f"the plan runs node {name!r} before {min(missing)!r} is made")
        ready.update(nodes[name].outputs)
