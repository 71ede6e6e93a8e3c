"""Placements to start a search from, which keep chains and regions of the graph together.

HEFT places one task at a time, so it scatters a chain to gain a moment and pays in transfers.
"""

import itertools
import math
from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ape.graph.dicts.dag import Dag, toposort
from ape.scheduling.schedulers import chains, heft
from ape.scheduling.schedulers.problem import Problem

MachinePool = Sequence[int]  # the machines that one placement shares the work among


class Starts:
    """Placements for one problem, as a machine for each task, over each of `pools` in turn.

    A task that can't run where it is put goes to that machine's entry in `fallbacks` if it can,
    and otherwise to its quickest machine.
    """

    def __init__(
        self, problem: Problem, pools: Sequence[MachinePool], fallbacks: Mapping[int, int]
    ) -> None:
        self._problem, self._fallbacks = problem, fallbacks
        self._pools = list(dict.fromkeys(map(tuple, pools)))
        self._parents = [[parent for parent, _ in own] for own in problem.parents]
        finders = chains.through_last_child, chains.through_first_child, chains.unbranched
        self._covers = list(dict.fromkeys(tuple(find(self._parents)) for find in finders))
        self._times = [  # by machine, then by task
            [t[m] if t[m] < math.inf else t[self._instead(t, m)] for t in problem.times]
            for m in range(problem.machine_count)
        ]

    def simple(self) -> Iterator[list[int]]:
        """What a user would try first: round robin, and even splits of the graph's own order."""
        size = self._problem.task_count
        return self._distinct(
            [pool[part % len(pool)] for part in parts]
            for pool in self._pools
            for parts in (*self._covers, range(size), *self._even_splits(len(pool)))
        )

    def varied(self) -> Iterator[list[int]]:
        """Placements that weigh times and links too. The likeliest to be good come first."""
        return self._distinct(itertools.chain(self._weighed(), self.simple()))

    def _weighed(self) -> Iterator[list[int]]:
        problem, times = self._problem, self._times
        by_rank, (first, *others) = heft.by_upward_rank(problem), self._covers

        def by_chain(cover: Sequence[int], pool: MachinePool) -> Iterator[list[int]]:
            yield _by_earliest_finish(problem, times, cover, by_rank, pool)
            yield _in_even_parts(times, cover, pool)
            yield [pool[chain % len(pool)] for chain in cover]

        for pool in self._pools:
            yield from by_chain(first, pool)
            yield _in_even_parts(times, range(problem.task_count), pool)
        positions = _depth_first_positions(self._parents)
        for pool in self._pools:
            for cover in reversed(others):
                yield from by_chain(cover, pool)
            yield _in_even_parts(times, positions, pool)

    def _even_splits(self, count: int) -> Iterator[list[int]]:
        """Each task's part, by each usual way to round, and then by the first machine's times."""
        size, tasks = self._problem.task_count, range(self._problem.task_count)
        least, left_over = divmod(size, count)
        yield [task * count // size for task in tasks]
        yield [task // math.ceil(size / count) for task in tasks]
        yield [min(task // max(least, 1), count - 1) for task in tasks]
        yield [part for part in range(count) for _ in range(least + (part < left_over))]
        *starts, total = itertools.accumulate(self._times[0], initial=0.0)
        yield [min(int(start / (total or 1) * count), count - 1) for start in starts]

    def _distinct(self, placements: Iterable[list[int]]) -> Iterator[list[int]]:
        seen, times = set(), self._problem.times
        restricted = [task for task, own in enumerate(times) if math.inf in own]
        for machines in placements:
            for task in restricted:
                if times[task][machines[task]] == math.inf:
                    machines[task] = self._instead(times[task], machines[task])
            if (key := tuple(machines)) not in seen:
                seen.add(key)
                yield machines

    def _instead(self, times: Sequence[float], machine: int) -> int:
        fallback = self._fallbacks.get(machine, machine)
        return fallback if times[fallback] < math.inf else times.index(min(times))


def _by_earliest_finish(
    problem: Problem,
    times: Sequence[Sequence[float]],
    cover: Sequence[int],
    order: Sequence[int],
    pool: MachinePool,
) -> list[int]:
    """Each chain, when its first task comes up, goes to the machine that would finish it first."""
    members: dict[int, list[int]] = {}
    for task, chain in enumerate(cover):
        members.setdefault(chain, []).append(task)
    machines, ends = [0] * problem.task_count, [0.0] * problem.task_count
    booked = [0.0] * problem.machine_count  # when each machine would finish its chains
    for task in order:
        if chain_tasks := members.pop(cover[task], None):
            finish, machine = min(
                (
                    max(booked[m], problem.arrival(task, m, machines, ends))
                    + sum(map(times[m].__getitem__, chain_tasks)),
                    m,
                )
                for m in pool
            )
            start = max(booked[machine], problem.arrival(task, machine, machines, ends))
            booked[machine] = finish
            for member in chain_tasks:
                machines[member] = machine
                start = ends[member] = start + times[machine][member]
    return machines


def _in_even_parts(
    times: Sequence[Sequence[float]], groups: Sequence[int], pool: MachinePool
) -> list[int]:
    """Groups of tasks, in the order of their numbers, cut into a run of equal time for each
    machine. `groups` has each task's number."""
    weights = [0.0] * (max(groups, default=0) + 1)
    for group, time in zip(groups, times[pool[0]], strict=True):
        weights[group] += time
    speeds = [1 / (sum(times[machine]) or 1) for machine in pool]
    cuts = [share * sum(weights) / sum(speeds) for share in itertools.accumulate(speeds[:-1])]
    ends = itertools.accumulate(weights)
    parts = [bisect(cuts, end - weight / 2) for end, weight in zip(ends, weights, strict=True)]
    return [pool[parts[group]] for group in groups]


def _depth_first_positions(parents: chains.ParentIndices) -> list[int]:
    """Each task's position in an order that lists all that one result needs before the next's."""
    dag: Dag = {task: {"fn": None, "args": parents[task]} for task in reversed(range(len(parents)))}
    positions = {task: position for position, task in enumerate(toposort(dag))}
    return [positions[task] for task in range(len(parents))]
