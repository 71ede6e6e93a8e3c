"""A cost table as lists, which is how the schedulers want it. Tasks count in topological order."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ape.costs.table import CostTable
from ape.errors import InputError


class Schedule(NamedTuple):
    """`order` is one in which every task follows its parents and those before it on its machine."""

    machines: list[int]
    starts: list[float]
    ends: list[float]
    order: list[int]

    @property
    def makespan(self) -> float:
        return max(self.ends, default=0.0)


class Problem:
    """The textbook model: links have no contention, and starting a task costs nothing."""

    def __init__(self, table: CostTable, pins: Mapping[str, str] | None = None) -> None:
        self.size, self.machine_count = len(table.nodes), len(table.machines)
        self.times = [[table.compute_time(n, m) for m in table.machines] for n in table.nodes]
        number = {node: index for index, node in enumerate(table.nodes)}
        for node, pin in (pins or {}).items():
            time = table.compute_time(node, pin)
            self.times[number[node]] = [time if m == pin else math.inf for m in table.machines]
        self.able = [[m for m, time in enumerate(row) if time < math.inf] for row in self.times]
        for node, able in zip(table.nodes, self.able, strict=True):
            if not able:
                raise InputError(f"there is no feasible plan: node {node!r} can run on no machine")
        # By destination and then by source: the time for each unit of size.
        self.paces = [
            [table.transfer_time(1, a, b) for a in table.machines] for b in table.machines
        ]
        self.parents: list[list[tuple[int, float]]] = [[] for _ in table.nodes]
        for (source, target), size in table.edges.items():
            self.parents[number[target]].append((number[source], size))

    def arrival(self, task: int, machine: int, machines: list[int], ends: list[float]) -> float:
        """When the last of a task's inputs would reach that machine."""
        latest, paces = 0.0, self.paces[machine]
        for parent, size in self.parents[task]:
            pace = paces[machines[parent]]
            arrives = ends[parent] + size * pace if pace < math.inf else pace
            if arrives > latest:
                latest = arrives
        return latest

    def in_this_order(self, order: list[int], machines: list[int]) -> Schedule:
        """Each machine takes its tasks in `order`, and starts each as soon as it can."""
        starts, ends = [0.0] * self.size, [0.0] * self.size
        free = [0.0] * self.machine_count
        for task in order:
            machine = machines[task]
            starts[task] = max(free[machine], self.arrival(task, machine, machines, ends))
            ends[task] = free[machine] = starts[task] + self.times[task][machine]
        return Schedule(machines, starts, ends, order)

    def on_one_machine(self, machine: int) -> Schedule:
        return self.in_this_order(list(range(self.size)), [machine] * self.size)
