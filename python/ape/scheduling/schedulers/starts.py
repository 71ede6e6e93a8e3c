"""Placements to start a search from, which keep chains and regions of the graph together.

HEFT places one task at a time, so it scatters a chain to gain a moment and pays in transfers.
"""

import itertools
import math
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence

from ape.graph.dicts.dag import Dag, toposort
from ape.scheduling.schedulers import chains, heft
from ape.scheduling.schedulers.problem import Problem

Pool = Sequence[int]  # the machines that one placement shares the work among


def starting_placements(
    problem: Problem, pools: Sequence[Pool], fallbacks: Mapping[int, int]
) -> Iterator[list[int]]:
    """Distinct placements, as a machine for each task. The likeliest to be good come first.

    A task that can't run where it is put goes to that machine's entry in `fallbacks` if it can,
    and otherwise to its quickest machine.
    """
    seen, pools = set(), list(dict.fromkeys(map(tuple, pools)))
    for wanted in _wanted_placements(problem, pools, fallbacks):
        machines = [
            m if times[m] < math.inf else _instead(times, fallbacks.get(m, m))
            for m, times in zip(wanted, problem.times, strict=True)
        ]
        if (key := tuple(machines)) not in seen:
            seen.add(key)
            yield machines


def _wanted_placements(
    problem: Problem, pools: Sequence[Pool], fallbacks: Mapping[int, int]
) -> Iterator[list[int]]:
    parents = [[parent for parent, _ in own] for own in problem.parents]
    finders = chains.through_last_child, chains.through_first_child, chains.unbranched
    covers = list(dict.fromkeys(tuple(find(parents)) for find in finders))
    by_rank, size = heft.by_upward_rank(problem), problem.size
    times = [  # by machine, then by task
        [t[m] if t[m] < math.inf else t[_instead(t, fallbacks.get(m, m))] for t in problem.times]
        for m in range(problem.machine_count)
    ]
    positions = _depth_first_positions(parents)

    def by_chain(cover: Sequence[int], pool: Pool) -> Iterator[list[int]]:
        yield _by_earliest_finish(problem, times, cover, by_rank, pool)
        yield _in_even_parts(times, cover, pool)
        yield [pool[chain % len(pool)] for chain in cover]

    for pool in pools:
        yield from by_chain(covers[0], pool)
        yield _in_even_parts(times, range(size), pool)
        yield [pool[task * len(pool) // size] for task in range(size)]
    for pool in pools:
        for cover in reversed(covers[1:]):
            yield from by_chain(cover, pool)
        yield _in_even_parts(times, positions, pool)
        yield [pool[task // math.ceil(size / len(pool))] for task in range(size)]
        yield [pool[task % len(pool)] for task in range(size)]


def _instead(times: Sequence[float], fallback: int) -> int:
    return fallback if times[fallback] < math.inf else times.index(min(times))


def _by_earliest_finish(
    problem: Problem,
    times: Sequence[Sequence[float]],
    cover: Sequence[int],
    order: Sequence[int],
    pool: Pool,
) -> list[int]:
    """Each chain, when its first task comes up, goes to the machine that would finish it first."""
    members: dict[int, list[int]] = {}
    for task, chain in enumerate(cover):
        members.setdefault(chain, []).append(task)
    machines, ends = [0] * problem.size, [0.0] * problem.size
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
    times: Sequence[Sequence[float]], groups: Sequence[int], pool: Pool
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


def _depth_first_positions(parents: chains.Parents) -> list[int]:
    """Each task's position in an order that lists all that one result needs before the next's."""
    dag: Dag = {task: {"fn": None, "args": parents[task]} for task in reversed(range(len(parents)))}
    positions = {task: position for position, task in enumerate(toposort(dag))}
    return [positions[task] for task in range(len(parents))]
