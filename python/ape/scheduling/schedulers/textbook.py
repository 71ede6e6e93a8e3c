"""A profile as a `Problem`, for the schedulers that know only the textbook model.

Two more tasks, which are tied to the home machine, give out the inputs and take in the outputs.
They are the first and the last.
"""

import math
from collections.abc import Callable

from ape.costs.records import Cost
from ape.errors import InputError
from ape.graph.record import NodeRecord
from ape.graph.routes import Ends
from ape.scheduling.schedulers.candidates import Placement, Planner
from ape.scheduling.schedulers.problem import Problem, Schedule

_LARGE_NBYTES = 4 << 20


def approximation(planner: Planner, pins: Placement) -> Problem:
    """The nearest problem. A GPU node takes the longer of its two times, unless it is replayed.

    Each value is made larger by what a typical link could move during its latency.
    """
    links = {ends: planner.cost_model.links[ends] for ends in planner.topology.network}
    paces = {ends: link.seconds(_LARGE_NBYTES) / _LARGE_NBYTES for ends, link in links.items()}
    padding = sum(link.seconds(0) for link in links.values()) / (sum(paces.values()) or 1)

    def time(cost: Cost) -> float:
        replayed = cost.replayable and planner.modes[0]
        return _device_seconds(cost) if replayed else max(_device_seconds(cost), cost.host_seconds)

    def size(_: NodeRecord | None, values: list[str]) -> float:
        return sum(planner.graph.nbytes(value) + padding for value in values)

    return _problem(planner, pins, time, paces.__getitem__, size)


def relaxation(planner: Planner, pins: Placement) -> Problem:
    """A problem in which nothing takes longer than in the simulator, so its bound holds there."""
    cost_model, graph = planner.cost_model, planner.graph
    stay_on_hosts = {node.outputs[i] for node in graph.nodes for i in node.gpu_host_outputs}
    sizes = {value.nbytes for value in graph.values.values() if value.nbytes}

    def pace(ends: Ends) -> float:
        link = cost_model.links[ends]

        def seconds(nbytes: int) -> float:
            if link.type == "mpi":
                return link.seconds(nbytes)
            price = cost_model.copy(ends, nbytes)
            return price.wire + price.host * (link.type == "togpu")

        return min((seconds(nbytes) / nbytes for nbytes in sizes), default=0.0)

    def size(node: NodeRecord | None, values: list[str]) -> float:
        on_host = {node.inputs[i] for i in node.gpu_host_inputs} if node else set()
        moved = (v for v in values if v not in on_host and v not in stay_on_hosts)
        return max(map(graph.nbytes, moved), default=0)

    return _problem(planner, pins, _device_seconds, pace, size)


def nodes_only(problem: Problem) -> Problem:
    """The problem without its first and last tasks, so that its tasks are the graph's nodes."""
    parents = [[(task - 1, size) for task, size in own if task] for own in problem.parents[1:-1]]
    return Problem(problem.times[1:-1], parents, problem.paces)


def read(planner: Planner, found: Schedule) -> tuple[Placement, list[str]]:
    """A schedule's placement, and the order in which its nodes start."""
    nodes, machines = planner.nodes, planner.machines
    placement = {
        nodes[task - 1]: machines[found.machines[task]]
        for task in found.order
        if 0 < task <= len(nodes)
    }
    return placement, list(placement)


def _problem(
    planner: Planner,
    pins: Placement,
    time: Callable[[Cost], float],
    pace: Callable[[Ends], float],
    size: Callable[[NodeRecord | None, list[str]], float],
) -> Problem:
    """`size` is given a node, or None for the outputs, and what it takes from one parent."""
    graph, machines, costs = planner.graph, planner.machines, planner.cost_model.costs
    by_signature: dict[str, list[float]] = {}

    def times(node: NodeRecord) -> list[float]:
        if node.signature not in by_signature:
            by_signature[node.signature] = [time(costs[m][node.name]) for m in machines]
        own = by_signature[node.signature]
        if pin := pins.get(node.name):
            return [t if m == pin else math.inf for m, t in zip(machines, own, strict=True)]
        return own

    producers = dict.fromkeys(graph.fed, 0)
    producers |= {v: task for task, node in enumerate(graph.nodes, 1) for v in node.outputs}

    def parents(node: NodeRecord | None) -> list[tuple[int, float]]:
        taken: dict[int, list[str]] = {}
        for value in dict.fromkeys(node.inputs if node else graph.results):
            if value in producers:
                taken.setdefault(producers[value], []).append(value)
        return [(parent, size(node, values)) for parent, values in taken.items()]

    paces = {ends: pace(ends) for ends in planner.topology.network}

    def route_pace(source: str, destination: str) -> float:
        try:
            return sum(paces[ends] for ends in planner.topology.routes.between(source, destination))
        except InputError:
            return math.inf

    at_home = [0.0 if machine == planner.topology.home else math.inf for machine in machines]
    return Problem(
        [at_home, *map(times, graph.nodes), at_home],
        [[], *map(parents, graph.nodes), parents(None)],
        [[route_pace(source, destination) for source in machines] for destination in machines],
    )


def _device_seconds(cost: Cost) -> float:
    return cost.seconds if cost.replayed_seconds is None else cost.replayed_seconds
