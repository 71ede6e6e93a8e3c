"""Searching for a profiled graph's placement, with the simulator as the judge.

Moving one node seldom pays for its transfers, so the search moves whole regions.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Candidate, Placement, Planner
from ape.scheduling.schedulers.textbook import Able

# The bound is on work and not on time, so that one seed gives one plan on any host.
_MOST_TRIALS = 200
_MOST_NODES_PRICED = 6_000
_WORTH_A_CHANGE = 0.01  # a smaller gain is within the measurements' error


class Search:
    """`best` is the best of all that it has been shown or has tried."""

    def __init__(self, planner: Planner, able: Able) -> None:
        self._planner, self._able = planner, able
        self.best: Candidate | None = None
        self.crowded: dict[str, None] = {}  # the machines whose caps have been in the way
        self.obstacle = ""  # why the last placement that couldn't be priced couldn't

    def consider(self, placement: Placement, sequence: Sequence[str] | None = None) -> None:
        try:
            for way in self._planner.ways(placement, sequence):
                self._keep(way, 0.0)
        except InputError as error:
            self.obstacle = str(error)

    def consider_single_machines(self) -> None:
        for machine in self._planner.topology.hosts:
            self.consider(self._planner.all_on(machine, self._able))

    def consider_cuts(self) -> None:
        """Under memory caps: fill the machines in turn, from either end of the graph."""
        planner = self._planner
        capped = sorted(self.crowded, key=lambda name: name in planner.topology.cpus)
        roomy = [name for name in planner.topology.cpus if name not in capped]
        for nodes in (planner.nodes, planner.nodes[::-1]):
            for replay in planner.modes:
                placement, rest = planner.all_on((*roomy, *capped[::-1])[0], self._able), nodes
                for machine in capped:
                    count = self._most_that_fit(placement, rest, machine, replay)
                    placement, rest = self._moved(placement, rest[:count], machine), rest[count:]
                self.consider(placement)

    def improve(self, seed: int) -> None:
        planner, rng = self._planner, random.Random(seed)
        movable = [node for node in planner.nodes if len(self._able[node]) > 1]
        if self.best is None or not movable:
            return
        # What is costly anywhere matters most, but what is cheap can still force a transfer.
        costs = planner.cost_model.costs
        weights = [max(costs[m][node].seconds for m in self._able[node]) ** 0.5 for node in movable]
        floor = sum(weights) / len(weights) / 2
        weights = [weight + floor + 1e-9 for weight in weights]
        tried = {self._key(self.best.placement)}
        trials = min(_MOST_TRIALS, _MOST_NODES_PRICED // len(planner.nodes))
        for node in rng.choices(movable, weights, k=4 * trials):
            current = self.best.placement
            machine = rng.choice([m for m in self._able[node] if m != current[node]])
            placement = self._moved(current, rng.choice(self._regions(node, current))(), machine)
            if (key := self._key(placement)) not in tried:
                tried.add(key)
                order = planner.machine_by_machine(placement)
                replay = self.best.replay if self.crowded else planner.modes[0]
                if candidate := self._priced(placement, order, replay):
                    self._keep(candidate, _WORTH_A_CHANGE)
            if len(tried) > trials:
                break
        self.consider(self.best.placement)

    def _regions(self, node: str, placement: Placement) -> list[Callable[[], Iterable[str]]]:
        parents, children = self._planner.parents, self._planner.children

        def alike(other: str) -> bool:
            return placement[other] == placement[node]

        return [
            lambda: [node],
            lambda: _reach(node, [parents], alike),
            lambda: _reach(node, [children], alike),
            lambda: _reach(node, [parents, children], alike),
            lambda: _reach(node, [parents], lambda other: len(children[other]) == 1),
            lambda: _reach(node, [children], lambda other: len(parents[other]) == 1),
        ]

    def _most_that_fit(
        self, placement: Placement, nodes: Sequence[str], machine: str, replay: bool
    ) -> int:
        fewest, most = 0, len(nodes)
        while fewest < most:
            count = (fewest + most + 1) // 2
            moved = self._moved(placement, nodes[:count], machine)
            candidate = self._priced(moved, self._planner.nodes, replay)
            if candidate and machine not in candidate.excess:
                self._keep(candidate, 0.0)
                fewest = count
            else:
                most = count - 1
        return fewest

    def _priced(self, placement: Placement, order: Sequence[str], replay: bool) -> Candidate | None:
        try:
            return self._planner.price(placement, order, replay)
        except InputError:
            return None

    def _keep(self, candidate: Candidate, least_gain: float) -> None:
        excess, seconds = candidate.rank
        self.crowded |= dict.fromkeys(candidate.excess)
        if self.best is None or (excess, seconds / (1 - least_gain)) < self.best.rank:
            self.best = candidate

    def _moved(self, placement: Placement, nodes: Iterable[str], machine: str) -> Placement:
        return {**placement, **{node: machine for node in nodes if machine in self._able[node]}}

    def _key(self, placement: Placement) -> tuple[str, ...]:
        return tuple(map(placement.__getitem__, self._planner.nodes))


def _reach(
    start: str, directions: list[Mapping[str, list[str]]], admits: Callable[[str], bool]
) -> Iterator[str]:
    pending, seen = [start], {start}
    while pending:
        yield (node := pending.pop())
        found = {other for edges in directions for other in edges[node]} - seen
        pending += filter(admits, found)
        seen |= found
