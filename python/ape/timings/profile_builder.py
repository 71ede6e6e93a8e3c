"""Gathering what the workers report into a profile's records."""

from collections import defaultdict
from collections.abc import Mapping

from ape.costs.records import Cost
from ape.graph.fingerprint import with_digests
from ape.graph.graph import Graph, program_of
from ape.graph.record import GraphRecord
from ape.graph.recording import record_graph
from ape.timings.nodes.node_worker import Evaluated, Timed
from ape.timings.nodes.supervising import Lost, NodeEvent


class ProfileBuilder:
    """What is known so far of one graph's values, and of its nodes on each machine."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        program = program_of(graph)
        self._tasks = {task.name: task for task in program.nodes}
        self._layouts = {
            name: program.frontend.arrays.layout(data) for name, data in program.samples.items()
        }
        self._signatures: dict[str, str] = {}  # by node, as first reported
        self._reported: dict[str, dict[str, str]] = defaultdict(dict)  # by machine, then node
        self._costs: dict[str, dict[str, Cost]] = defaultdict(dict)  # by machine, then signature
        self._lost: dict[str, dict[str, str]] = defaultdict(dict)  # by machine, then node

    def add(self, machine: str, event: NodeEvent) -> None:
        match event:
            case Evaluated(node, signature, layouts):
                self._reported[machine][node] = signature
                if node not in self._signatures:
                    self._signatures[node] = signature
                    self._layouts.update(zip(self._tasks[node].outputs, layouts, strict=True))
            case Timed(signature, cost):
                self._costs[machine][signature] = cost
            case Lost(node, reason):
                self._lost[machine][node] = reason

    def recall(self, machine: str, costs: Mapping[str, Cost]) -> None:
        self._costs[machine].update(costs)

    def reported(self, machine: str, node: str) -> str:
        """The node's signature there."""
        return self._reported[machine][node]

    def lost_on(self, machine: str) -> list[Lost]:
        return [Lost(node, reason) for node, reason in self._lost[machine].items()]

    def largest_nbytes(self) -> int:
        return max((layout.nbytes for layout in self._layouts.values()), default=0)

    def costs_on(self, machine: str) -> dict[str, Cost]:
        """Costs by the signatures that `graph_record` gives the nodes.

        Another machine's rounding can give the same node another signature there.
        """
        costs: dict[str, Cost] = {}
        for node in self._tasks:
            measured = self._costs[machine].get(self._reported[machine].get(node, ""))
            if measured is not None:
                costs[self._signature(node)] = measured
            else:
                reason = self._lost[machine].get(node, f"it was not measured on {machine}")
                failure = Cost(reason=reason, failed=True)
                costs.setdefault(self._signature(node), failure)
        return costs

    def costs_by_node(self, machine: str) -> dict[str, Cost]:
        costs = self.costs_on(machine)
        return {node: costs[self._signature(node)] for node in self._tasks}

    def graph_record(self) -> GraphRecord:
        return with_digests(record_graph(self._graph, self._layouts, self._signature), self._graph)

    def _signature(self, node: str) -> str:
        return self._signatures.get(node, f"unevaluated:{node}")
