"""Topological orders of nodes. `parents` has each node's parents, and its own order breaks ties."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

Parents = Mapping[str, Sequence[str]]


def machine_by_machine(
    parents: Parents, placement: Mapping[str, str], machines: Iterable[str]
) -> list[str]:
    """Each machine in turn runs all that it can, which makes long CUDA graph segments."""
    nodes, waiting = list(parents), [len(own) for own in parents.values()]
    children = defaultdict(list)
    ready: dict[str, list[int]] = {machine: [] for machine in machines}
    for index, node in enumerate(nodes):
        for parent in parents[node]:
            children[parent].append(index)
        if not waiting[index]:
            ready[placement[node]].append(index)
    order: list[str] = []
    while len(order) < len(nodes):
        for queue in ready.values():
            while queue:
                order.append(node := nodes[heapq.heappop(queue)])
                for child in children[node]:
                    waiting[child] -= 1
                    if not waiting[child]:
                        heapq.heappush(ready[placement[nodes[child]]], child)
    return order


def nearest_to_listed(parents: Parents) -> list[str]:
    """Of the nodes that are ready, the one that is listed first goes next."""
    return machine_by_machine(parents, dict.fromkeys(parents, ""), [""])


def by_earliest_start(parents: Parents, seconds: Callable[[str], float]) -> list[str]:
    """The nodes by when each could start, with a machine to itself and free transfers.

    >>> by_earliest_start({"a": "", "b": "a", "c": "", "d": "c"}, {"a": 5, "c": 1}.get)
    ['a', 'c', 'd', 'b']
    """
    starts: dict[str, float] = {}
    for node in nearest_to_listed(parents):
        starts[node] = max((starts[p] + seconds(p) for p in parents[node]), default=0.0)
    return sorted(starts, key=starts.__getitem__)
