"""The transfers that a placed graph needs, for both `split_dag` and lowering."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from ape.graph.routes import Ends


class Transfers:
    """Tracks which machines have each value, as a graph's nodes are visited in topological order.

    `route(source, destination)` gives the links between two machines. The routes from one machine
    must form a tree, so that a value reaches each machine by one link only. A value that no node
    makes starts at `home`, or on every machine if that is None.

    >>> from ape.graph.routes import Routes
    >>> transfers = Transfers(Routes([("a", "b"), ("b", "c")]).between, home="a")
    >>> transfers.bring("x", "b"), transfers.bring("x", "c"), transfers.bring("x", "c")
    ([('a', 'b')], [('b', 'c')], [])
    """

    def __init__(self, route: Callable[[str, str], Sequence[Ends]], home: str | None) -> None:
        self._route, self._home = route, home
        self._origins: dict[Hashable, str] = {}
        self._arrived: dict[str, set[Hashable]] = defaultdict(set)  # by machine

    def made(self, value: Hashable, machine: str) -> None:
        self._origins[value] = machine

    def bring(self, value: Hashable, machine: str) -> list[Ends]:
        """The links that the value has yet to cross to reach the machine, in order."""
        origin = self._origins.get(value, self._home)
        if origin == machine or origin is None:
            return []
        links = []
        for ends in self._route(origin, machine):
            if value not in (arrived := self._arrived[ends[1]]):
                arrived.add(value)
                links.append(ends)
        return links
