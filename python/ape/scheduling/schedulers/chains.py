"""Ways to cover a task graph with chains: paths whose tasks are best kept on one machine.

Each gives a chain's number for each task. Chains count in the order of their first tasks.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

ParentIndices = Sequence[Sequence[int]]  # of each task, in the order of its arguments


def unbranched(parents: ParentIndices) -> list[int]:
    """A chain ends at every fork and every join.

    >>> unbranched([[], [0], [0], [2], [1, 3]])
    [0, 1, 2, 2, 3]
    """
    children = Counter(itertools.chain.from_iterable(parents))
    return through_first_child(
        [own if len(own) == 1 == children[own[0]] else [] for own in parents]
    )


def through_first_child(parents: ParentIndices) -> list[int]:
    """At a fork, a chain goes on through the earliest child that has no chain yet.

    >>> through_first_child([[], [0], [0], [2], [1, 3]])
    [0, 0, 1, 1, 0]
    """
    return _matched(parents, range(len(parents)))


def through_last_child(parents: ParentIndices) -> list[int]:
    """At a fork, a chain goes on through the latest child, as a loop's state does.

    >>> through_last_child([[], [0], [0], [2], [1, 3]])
    [0, 1, 0, 0, 1]
    """
    return _matched(parents, reversed(range(len(parents))))


def _matched(parents: ParentIndices, tasks: Iterable[int]) -> list[int]:
    """Each of `tasks` in turn continues the chain of its first parent that no other continues."""
    successors: dict[int, int] = {}
    for task in tasks:
        for parent in parents[task]:
            if successors.setdefault(parent, task) == task:
                break
    predecessors = {task: parent for parent, task in successors.items()}
    chains: list[int] = []
    numbers = itertools.count()
    for task in range(len(parents)):
        chains.append(chains[predecessors[task]] if task in predecessors else next(numbers))
    return chains
