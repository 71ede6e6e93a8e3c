"""Ways to put nodes in one order, each after its `parents`. The keys of that are in graph order."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

Parents = Mapping[str, Sequence[str]]


def machine_by_machine(
    parents: Parents, placement: Mapping[str, str], machines: Iterable[str]
) -> list[str]:
    """It stays on one machine while it can, which makes long segments. `machines` take turns."""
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


def nearest_to_the_graphs(parents: Parents) -> list[str]:
    return machine_by_machine(parents, dict.fromkeys(parents, ""), [""])


def by_earliest_start(parents: Parents, seconds: Callable[[str], float]) -> list[str]:
    """
    >>> by_earliest_start({"a": "", "b": "a", "c": "", "d": "c"}, {"a": 5, "c": 1}.get)
    ['a', 'c', 'd', 'b']
    """
    starts: dict[str, float] = {}
    for node in nearest_to_the_graphs(parents):
        starts[node] = max((starts[p] + seconds(p) for p in parents[node]), default=0.0)
    return sorted(starts, key=starts.__getitem__)
