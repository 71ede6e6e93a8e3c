"""The original APE's functions for timing nodes, as thin calls into `profiling`."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from ape.cluster.cluster import Cluster, MachineGroup, Machines
from ape.costs.records import Cost
from ape.errors import InputError, WorkerError, unknown
from ape.frontends.theano.importing import from_theano
from ape.frontends.theano.library import Apply, Variable
from ape.frontends.theano.original.timing_inputs import named_nodes, numeric_inputs
from ape.frontends.theano.samples import ByInput
from ape.graph.fingerprint import fingerprint_of
from ape.timings.profiling import check_count, measure_graph
from ape.timings.session import ProfilingSession
from ape.workers.mpi.allocation import run_on_rank_zero
from ape.workers.session import start_workers

MachineGroups = Iterable[Iterable[str]] | None
VariableList = Sequence[Variable]


class NodeTimes(dict[str, float]):
    """Seconds by printed node. A node itself is a key too, even if it prints like another."""

    def __init__(self, times: Mapping[Apply, float]) -> None:
        self._keys, seen = {}, Counter[str]()
        for node, seconds in times.items():
            seen[text := str(node)] += 1
            self._keys[node] = text if seen[text] == 1 else f"{text} #{seen[text]}"
            self[self._keys[node]] = seconds

    def __missing__(self, node: object) -> float:
        if node not in self:
            raise unknown("node", str(node), self)
        return self[self._key(node)]

    def __contains__(self, node: object) -> bool:
        return super().__contains__(self._key(node))

    def get(self, node: object, default: Any = None) -> Any:
        return super().get(self._key(node), default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # the nodes would take their whole graph with them

    def _key(self, node: object) -> str:
        if node in self._keys:
            return self._keys[node]
        text = str(node)
        if not isinstance(node, str) and super().__contains__(f"{text} #2"):
            raise InputError(f"{text} is from another graph, and several nodes here print like it")
        return text


def comptime_run(
    known_shapes: Mapping[str, Sequence[int]],
    niter: int,
    fgraphs: Iterable[Any],
    time_fn: Callable[[list[Variable], list[Variable], list[Any], int], Any],
    *,
    input_values: Mapping[str, Any] | None = None,
) -> list[Any]:
    """`time_fn(inputs, outputs, numeric_inputs, niter)` for each graph, in this process.

    The inputs are seeded data of `known_shapes`, or `input_values`. Both are keyed by name.
    """
    check_count(niter, "niter")
    results = []
    for fgraph in fgraphs:
        data = numeric_inputs(fgraph, known_shapes, input_values or {})
        results.append(time_fn(list(data), list(fgraph.outputs), list(data.values()), niter))
    return results


def compute_time_on_machine(
    i: VariableList,
    o: VariableList,
    input_shapes: ByInput | None,
    machine: str,
    niter: int,
    device: str = "cpu",
    *,
    input_values: ByInput | None = None,
) -> NodeTimes:
    """`{str(node): seconds}` for the graph as written, on the "cpu" or "gpu" of that host."""
    if device not in ("cpu", "gpu"):
        raise InputError(f"`device` must be 'cpu' or 'gpu', not {device!r}")
    machines: dict[str, dict[str, str]] = {machine: {"type": "cpu"}}
    if device == "gpu":
        machines[f"{machine}-gpu"] = {"type": "gpu", "host": machine}
    [times] = _measure(i, o, input_shapes, input_values, niter, machines, None, {device}).values()
    return times


def comptime_dict(
    i: VariableList,
    o: VariableList,
    input_shapes: ByInput | None,
    niter: int,
    machines: Machines,
    machine_groups: MachineGroups = None,
    *,
    input_values: ByInput | None = None,
) -> dict[MachineGroup, NodeTimes]:
    """`{group: {str(node): seconds}}`, measured on each group's first machine."""
    kinds = {"cpu", "gpu"}
    return _measure(i, o, input_shapes, input_values, niter, machines, machine_groups, kinds)


def comptime_dict_cpu(
    i: VariableList,
    o: VariableList,
    input_shapes: ByInput | None,
    niter: int,
    machines: Machines,
    machine_groups: MachineGroups = None,
    *,
    input_values: ByInput | None = None,
) -> dict[MachineGroup, NodeTimes]:
    """`comptime_dict`, for the groups of CPUs alone."""
    return _measure(i, o, input_shapes, input_values, niter, machines, machine_groups, {"cpu"})


def comptime_dict_gpu(
    i: VariableList,
    o: VariableList,
    input_shapes: ByInput | None,
    niter: int,
    machines: Machines,
    machine_groups: MachineGroups = None,
    *,
    input_values: ByInput | None = None,
) -> dict[MachineGroup, NodeTimes]:
    """`comptime_dict`, for the groups of GPUs alone."""
    return _measure(i, o, input_shapes, input_values, niter, machines, machine_groups, {"gpu"})


def make_runtime_function(
    comptime_dict: Mapping[MachineGroup, Mapping[str, float]],
) -> Callable[[Apply | str, str], float]:
    """`f(node, machine)`: the seconds that a node, or a printed node, takes there."""
    by_machine = {
        machine: times
        for group, times in comptime_dict.items()
        for machine in ((group,) if isinstance(group, str) else group)
    }

    def runtime(node: Apply | str, machine: str) -> float:
        if machine not in by_machine:
            raise unknown("machine", machine, by_machine)
        times = by_machine[machine]
        if isinstance(times, NodeTimes):
            return times[node]
        if str(node) not in times:
            raise unknown("node", str(node), times)
        if not isinstance(node, str) and f"{node} #2" in times:
            raise InputError(f"several nodes print as {node}; ask by key, such as '{node} #2'")
        return times[str(node)]

    return runtime


def _measure(
    inputs: VariableList,
    outputs: VariableList,
    input_shapes: ByInput | None,
    input_values: ByInput | None,
    niter: int,
    machines: Machines,
    machine_groups: MachineGroups,
    kinds: set[str],
) -> dict[MachineGroup, NodeTimes]:
    check_count(niter, "niter")
    whole = Cluster(machines, {}, machine_groups)
    groups = [group for group in whole.groups if whole.machines[group[0]].type in kinds]
    graph = from_theano(inputs, outputs, input_shapes, input_values, rewrite=False)
    if not groups:
        return {}
    needed = {each for group in groups for name in group for each in (name, whole.host_of(name))}
    cluster = Cluster({n: m for n, m in whole.machines.items() if n in needed}, {}, groups)

    def work() -> tuple[dict[MachineGroup, dict[str, Cost]], list[str]]:
        with start_workers(cluster) as workers:
            # A bare number could not say that it came from the cache.
            session = ProfilingSession(workers, graph.frontend, fresh=True)
            builder = measure_graph(session, graph, [group[0] for group in groups], niter)
        return {group: builder.costs_by_node(group[0]) for group in groups}, session.warnings

    costs, messages = run_on_rank_zero(work, partial(fingerprint_of, graph))
    names = named_nodes(inputs, outputs, graph)
    for group, by_node in costs.items():
        for node, name in names.items():
            cost = by_node[name]
            if cost.failed:
                raise WorkerError(f"{node} has no time on {group[0]}: {cost.reason}")
            caveats = [f"it costs inf: {cost.reason}"] if cost.reason else cost.warnings
            messages += [f"{node} on {group[0]}: {caveat}" for caveat in caveats]
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return {
        group: NodeTimes({node: by_node[name].seconds for node, name in names.items()})
        for group, by_node in costs.items()
    }
