"""A profile as a cost table, for the schedulers that know only the textbook model.

Two more tasks, which are tied to the home machine, give out the inputs and take in the outputs.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations

from ape.costs.records import Cost
from ape.costs.table import CostTable
from ape.errors import InputError
from ape.graph.record import NodeRecord
from ape.graph.routes import Ends, Routes
from ape.scheduling.schedulers.candidates import Placement, Planner
from ape.scheduling.schedulers.problem import Problem, Schedule

_START, _FINISH = "\0start", "\0finish"
_LARGE_NBYTES = 4 << 20

Able = Mapping[str, Sequence[str]]


class Textbook:
    def __init__(
        self,
        planner: Planner,
        able: Able,
        time: Callable[[Cost], float],
        pace: Callable[[Ends], float],
        size: Callable[[NodeRecord | None, list[str]], float],
    ) -> None:
        """`size` is given a node, or None for the outputs, and what it takes from one parent."""
        graph, machines = planner.graph, list(planner.topology.hosts)
        at_home = {m: 0.0 if m == planner.profile.home else math.inf for m in machines}
        compute = {
            node: {
                m: time(planner.cost_model.costs[m][node]) if m in own else None for m in machines
            }
            for node, own in able.items()
        }
        makers = dict.fromkeys(graph.fed, _START)
        makers |= {value: node.name for node in graph.nodes for value in node.outputs}
        edges = []
        for name, node, inputs in (
            *((node.name, node, node.inputs) for node in graph.nodes),
            (_FINISH, None, graph.results),
        ):
            taken: dict[str, list[str]] = {}
            for value in filter(makers.__contains__, dict.fromkeys(inputs)):
                taken.setdefault(makers[value], []).append(value)
            edges += [(parent, name, size(node, values)) for parent, values in taken.items()]
        speeds = dict(_speeds(planner, pace))
        tasks: dict[str, Mapping[str, float | None]] = {
            _START: at_home,
            **compute,
            _FINISH: at_home,
        }
        self._table = CostTable(machines, tasks, edges, speeds)
        self.problem = Problem(self._table)

    def read(self, found: Schedule) -> tuple[Placement, list[str]]:
        """The placement, and the order in which the nodes start."""
        nodes, machines = self._table.nodes, self._table.machines
        tasks = [task for task in found.order if nodes[task] not in (_START, _FINISH)]
        return {nodes[t]: machines[found.machines[t]] for t in tasks}, [nodes[t] for t in tasks]


def approximation(planner: Planner, able: Able) -> Textbook:
    """A GPU node takes the longer of its two times, unless it is replayed. Each value is made
    larger by what a typical link could move during its latency."""
    links = {ends: planner.cost_model.links[ends] for ends in planner.topology.network}
    paces = {ends: link.seconds(_LARGE_NBYTES) / _LARGE_NBYTES for ends, link in links.items()}
    padding = sum(link.seconds(0) for link in links.values()) / (sum(paces.values()) or 1)

    def time(cost: Cost) -> float:
        replayed = cost.replayable and planner.modes[0]
        return _own(cost) if replayed else max(_own(cost), cost.host_seconds)

    def size(_: NodeRecord | None, values: list[str]) -> float:
        return sum(planner.graph.nbytes(value) + padding for value in values)

    return Textbook(planner, able, time, paces.__getitem__, size)


def relaxation(planner: Planner, able: Able) -> Textbook:
    """Nothing takes longer here than in the simulator, so a bound for this holds for that."""
    cost_model, graph = planner.cost_model, planner.graph
    stay_on_hosts = {node.outputs[i] for node in graph.nodes for i in node.gpu_host_outputs}
    sizes = Counter(value.nbytes for value in graph.values.values() if value.nbytes)

    def pace(ends: Ends) -> float:
        link = cost_model.links[ends]

        def seconds(nbytes: int) -> float:
            if link.type == "mpi":
                return link.seconds(nbytes)
            host, wire = cost_model.copy(ends, nbytes)
            return wire + host * (link.type == "togpu")

        return min((seconds(nbytes) / nbytes for nbytes in sizes), default=0.0)

    def size(node: NodeRecord | None, values: list[str]) -> float:
        on_host = {node.inputs[i] for i in node.gpu_host_inputs} if node else set()
        moved = (v for v in values if v not in on_host and v not in stay_on_hosts)
        return max(map(graph.nbytes, moved), default=0)

    return Textbook(planner, able, _own, pace, size)


def _own(cost: Cost) -> float:
    return cost.seconds if cost.replayed_seconds is None else cost.replayed_seconds


def _speeds(planner: Planner, pace: Callable[[Ends], float]) -> list[tuple[Ends, float]]:
    paces = {ends: pace(ends) for ends in planner.topology.network}
    routes, speeds = Routes(paces), []
    for a, b in permutations(planner.topology.hosts, 2):
        try:
            total = sum(paces[ends] for ends in routes.between(a, b))
        except InputError:
            continue
        speeds.append(((a, b), 1 / total if total else math.inf))
    return speeds
