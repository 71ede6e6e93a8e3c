"""Telling whether a plan was made for this graph."""

import warnings

from ape.errors import InputError
from ape.graph.fingerprint import digests_differ, structure_digest
from ape.graph.record import GraphRecord
from ape.graph.settings import differing_settings, format_settings
from ape.scheduling.plan import Execution, Plan
from ape.units import format_shape

_HINT = "profile and schedule this one"


def check_plan_is_for(plan: Plan, graph: GraphRecord) -> Execution:
    execution = plan.execution
    if execution is None:
        raise InputError("the plan was made from a cost table, so it is for no graph")
    names = differing_settings(execution.settings, graph.settings)
    if not names or execution.graph != graph.name:
        _check_graph(execution, graph)
        return execution
    planned, given = (
        format_settings({name: settings[name] for name in names})
        for settings in (execution.settings, graph.settings)
    )
    difference = f"the plan was made with {planned}, and this graph has {given}"
    try:
        _check_graph(execution, graph)
    except InputError:
        raise InputError(f"{difference}; give the same settings, or {_HINT}") from None
    warnings.warn(f"{difference}; it fits, but its prediction may not hold", stacklevel=1)
    return execution


def _check_graph(execution: Execution, graph: GraphRecord) -> None:
    if list(execution.inputs) == list(graph.inputs):
        for name, planned in execution.inputs.items():
            given = graph.values[name]
            if (given.dtype, given.shape) != (planned.dtype, planned.shape):
                raise InputError(
                    f"the plan was made for other shapes: there {name} is {planned.dtype} "
                    f"{format_shape(planned.shape)}, and here {given.dtype} "
                    f"{format_shape(given.shape)}; {_HINT}"
                )
    structure, counts, jobs, *_ = *execution.graph_fingerprint.split("-"), "", ""
    if structure != structure_digest(graph):
        other = "another graph" if execution.graph != graph.name else "another version of the graph"
        raise InputError(
            f"the plan was made for {other}, {execution.graph}, of {len(execution.sequence)} nodes "
            f"(this one has {len(graph.nodes)}; rewrites differ between library versions); {_HINT}"
        )
    if digests_differ(counts, graph.counts_digest):
        raise InputError(
            "the plan was made for another version of the graph, with other integer constants, "
            f"such as a size or a number of steps; {_HINT}"
        )
    _check_sequence(execution, graph)
    if digests_differ(jobs, graph.jobs_digest):  # no refusal: the plan is still a valid one
        warnings.warn(
            "some nodes are not quite those that were profiled (a loop's body, a constant, an op's "
            f"options or a math mode differs), so the plan's prediction may not hold; {_HINT}",
            stacklevel=1,
        )


def _check_sequence(execution: Execution, graph: GraphRecord) -> None:
    """A plan may have been edited."""
    nodes, ready = {node.name: node for node in graph.nodes}, set(graph.leaves)
    if sorted(execution.sequence) != sorted(nodes):
        raise InputError("the plan's `sequence` doesn't have each of the graph's nodes once")
    for name in execution.sequence:
        if missing := set(nodes[name].inputs) - ready:
            raise InputError(f"the plan runs node {name!r} before {min(missing)!r} is made")
        ready.update(nodes[name].outputs)
