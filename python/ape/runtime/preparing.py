"""Checking that a plan is for a graph and a cluster, and cutting the graph by it."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ape.cluster.cluster import Cluster
from ape.errors import InputError, WrongTypeError
from ape.graph.fingerprint import structure_digest, with_digests
from ape.graph.graph import Graph, describe_dataless, program_of
from ape.graph.program import Program
from ape.graph.protocols import Layout
from ape.graph.record import GraphRecord
from ape.graph.recording import record_graph
from ape.runtime import compatibility
from ape.runtime.parts import Part, parts_of
from ape.scheduling.compatibility import check_plan_is_for
from ape.scheduling.lowering.overlapping import can_overlap_copies
from ape.scheduling.plan import Execution, Plan
from ape.workers.session import check_is_cluster


@dataclass(frozen=True)
class PreparedPlan:
    """All that a back end needs to run a graph by a plan. It can be sent to a worker."""

    program: Program
    record: GraphRecord
    execution: Execution
    cluster: Cluster
    parts: list[Part]  # the home machine's is first

    def threads(self, host: str) -> int | None:
        """The thread limit that `host` was profiled with."""
        return self.execution.machines[host].threads


def prepare(graph: Graph, plan: Plan, cluster: Cluster | None) -> PreparedPlan:
    """The default cluster is this host. The hardware is not checked, since that takes workers."""
    for given, kind in ((graph, Graph), (plan, Plan)):
        if not isinstance(given, kind):
            raise WrongTypeError(f"a {kind.__name__} is needed, not a {type(given).__name__}")
    check_is_cluster(cluster)
    if plan.execution:
        compatibility.check_is_runnable(plan.execution)
    check_has_data(graph)
    graph = _form_for(plan, graph)
    record = with_digests(record_graph(graph, _moved_values(plan)), graph)
    execution, placement = check_plan_is_for(plan, record), plan.placement
    cluster = cluster or compatibility.cluster_for(execution)
    compatibility.check_layout(execution, cluster)
    _check_draws(record, placement, cluster)
    parts = parts_of(
        program_of(graph),
        record,
        Cluster(cluster.machines, {ends: cluster.network[ends] for ends in execution.links}),
        placement,
        sequence=execution.sequence,
        replayable=placement.keys() - set(execution.never_replayed) if execution.replay else (),
        runner=execution.cpu_runner,
        last_host=execution.pipeline.last_host if execution.pipeline else None,
        streaming=execution.streaming,
    )
    if execution.pipeline and execution.pipeline.overlaps_copies:
        _check_can_overlap(record, placement, cluster)
    return PreparedPlan(program_of(graph), record, execution, cluster, parts)


def check_has_data(graph: Graph) -> None:
    if graph.dataless and not graph.deferred:
        raise InputError(
            f"a graph without weights can't be run: {describe_dataless(graph)}. "
            "Load the model and make its graph again; the same plan fits that. "
            "Or give `ape.function` its files, as `weights`"
        )


def _check_draws(graph: GraphRecord, placement: Mapping[str, str], cluster: Cluster) -> None:
    """A CPU and a GPU draw other numbers from the same random state."""
    for again, first in graph.training.repeated_draws.items() if graph.training else ():
        if (placement[again] in cluster.gpus) != (placement[first] in cluster.gpus):
            raise InputError(
                f"{again} must draw the same random numbers as {first}, so both must be on GPUs or "
                f"both on CPUs. The plan has them on {placement[again]} and {placement[first]}"
            )


def _check_can_overlap(graph: GraphRecord, placement: Mapping[str, str], cluster: Cluster) -> None:
    if not can_overlap_copies(graph, cluster, placement):
        raise InputError(
            "the plan has `overlaps_copies`, which is for one GPU of the home machine and a graph "
            "with no state"
        )


def _form_for(plan: Plan, graph: Graph) -> Graph:
    """The graph, or its released form if the plan was made for that."""
    if graph.released_form is None or plan.execution is None:
        return graph
    planned = plan.execution.graph_fingerprint.partition("-")[0]
    if planned == structure_digest(record_graph(graph)):
        return graph
    try:
        with warnings.catch_warnings(action="ignore"):  # they would be of another graph
            other = graph.released_form.build()
    except InputError:  # the first release refused this graph, so it made no plan for it
        return graph
    if planned != structure_digest(record_graph(other)):
        return graph
    warnings.warn(
        f"the plan is from a version of ape that {graph.released_form.difference}, and so runs "
        "that way; profile the graph again",
        stacklevel=1,
    )
    # The model may have been run since the graph was made. Only its state has the same names in
    # both forms: other constants are numbered.
    state = {*other.updates, *(other.state_names or {}).values()} & graph.samples.keys()
    samples = {**other.samples, **{value: graph.samples[value] for value in state}}
    return replace(other, samples=samples, name=graph.name, settings=graph.settings)


def _moved_values(plan: Plan) -> Mapping[str, Layout]:
    """The sizes of the values that move. The steps depend on nothing else about them."""
    return {t.value: Layout("", (), (), t.nbytes) for t in plan.transfers if t.node}
