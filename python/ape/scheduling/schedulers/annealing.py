"""Improving on HEFT by simulated annealing over its order of tasks and their choice of machines."""

import math
import random
from collections.abc import Sequence

from ape.scheduling.schedulers.heft import by_upward_rank, earliest_finish
from ape.scheduling.schedulers.problem import Problem, Schedule

# Budgets are counts and not seconds, so that one seed gives one plan on any host.
_MOST_TRIALS = 20_000
_MOST_LOOKS = 6_000_000  # at a task or an edge on a machine, in all trials
_FIRST_TEMPERATURE, _COOLING = 1e-2, 1e-3  # as a share of the makespan; by the last trial


def improved(problem: Problem, known: Schedule, seed: int) -> Schedule:
    """A schedule that is no worse than `known`, or than HEFT's."""
    rng, order = random.Random(seed), by_upward_rank(problem)
    choices: list[Sequence[int]] = list(problem.eligible)
    current = earliest_finish(problem, order, choices)
    best = min(current, known, key=lambda schedule: schedule.makespan)
    if problem.task_count < 2 or problem.machine_count < 2:
        return best
    looks = problem.machine_count * (problem.task_count + sum(map(len, problem.parents)))
    trials = min(_MOST_TRIALS, _MOST_LOOKS // looks, 30 * problem.task_count**2)
    score, late = _score(current), _after_idling(current)
    for trial in range(trials):
        task = rng.choice(late if late and rng.random() < 0.5 else order)
        new_order, new_choices = _changed(problem, rng, task, order, choices)
        candidate = earliest_finish(problem, new_order, new_choices)
        temperature = _FIRST_TEMPERATURE * best.makespan * _COOLING ** (trial / trials)
        if (new_score := _score(candidate)) <= score - temperature * math.log(1 - rng.random()):
            order, choices, score, late = (
                new_order,
                new_choices,
                new_score,
                _after_idling(candidate),
            )
        best = min(best, candidate, key=lambda schedule: schedule.makespan)
    return best


def _score(schedule: Schedule) -> float:
    """The makespan, averaged with the machines' mean finish, since most changes leave it equal."""
    finishes = {schedule.machines[task]: schedule.ends[task] for task in schedule.order}
    return (schedule.makespan + sum(finishes.values()) / len(finishes)) / 2


def _after_idling(schedule: Schedule) -> list[int]:
    """The tasks that their machines wait for, which are the likeliest to be in the wrong place."""
    free: dict[int, float] = {}
    late = []
    for task in schedule.order:
        machine = schedule.machines[task]
        if schedule.starts[task] > free.get(machine, 0.0):
            late.append(task)
        free[machine] = schedule.ends[task]
    return late


def _changed(
    problem: Problem,
    rng: random.Random,
    task: int,
    order: list[int],
    choices: list[Sequence[int]],
) -> tuple[list[int], list[Sequence[int]]]:
    """The task is moved in the order, tied to a machine, or set free again."""
    move = rng.random()
    if move < 0.5:
        return _moved(problem, rng, order, task), choices
    choices = list(choices)
    if move < 0.7:
        choices[task] = [rng.choice(problem.eligible[task])]
    else:
        eligible = problem.eligible[task]
        choices[task] = rng.sample(eligible, len(eligible))  # shuffled, as ties go to the first
    return order, choices


def _moved(problem: Problem, rng: random.Random, order: list[int], task: int) -> list[int]:
    """The order with the task at a random place after its parents and before its children."""
    parents = {parent for parent, _ in problem.parents[task]}
    others = [other for other in order if other != task]
    first = last = order.index(task)
    while first and others[first - 1] not in parents:
        first -= 1
    while last < len(others) and all(p != task for p, _ in problem.parents[others[last]]):
        last += 1
    others.insert(rng.randint(first, last), task)
    return others
