"""Gathering what the workers report into a profile's records."""

from collections import defaultdict
from collections.abc import Mapping

from ape.costs.outline import outline
from ape.costs.records import Cost, GraphRecord, ValueRecord
from ape.graph.graph import Graph, program_of
from ape.timings.nodes import Lost, NodeEvent
from ape.timings.survey import Evaluated, Timed


class Findings:
    """What is known so far of one graph's values, and of its nodes on each machine."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        program = program_of(graph)
        self._tasks = {task.name: task for task in program.tasks}
        self._layouts = {
            name: program.frontend.layout(data) for name, data in program.samples.items()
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
                failure = Cost(reason=self._lost[machine][node], failed=True)
                costs.setdefault(self._signature(node), failure)
        return costs

    def costs_by_node(self, machine: str) -> dict[str, Cost]:
        costs = self.costs_on(machine)
        return {node: costs[self._signature(node)] for node in self._tasks}

    def graph_record(self) -> GraphRecord:
        graph, names = self._graph, self._graph.names
        return GraphRecord(
            name=graph.name,
            rewritten=graph.rewritten,
            inputs=tuple(names[value] for value in graph.inputs),
            outputs=tuple(names[value] for value in graph.outputs),
            resident=tuple(sorted(names[value] for value in graph.resident)),
            seeded=tuple(sorted(names[value] for value in graph.seeded)),
            updates={names[old]: names[new] for old, new in graph.updates.items()},
            values={
                name: ValueRecord(layout.dtype, layout.shape, layout.nbytes)
                for name, layout in self._layouts.items()
            },
            nodes=tuple(outline(task, self._signature(name)) for name, task in self._tasks.items()),
        )

    def _signature(self, node: str) -> str:
        return self._signatures.get(node, f"unevaluated:{node}")
