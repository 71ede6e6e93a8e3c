"""Which machines and links a profile measures, when `only` names some of them."""

import contextlib
from collections.abc import Iterable
from itertools import permutations

from ape.cluster.cluster import Cluster
from ape.errors import InputError, unknown, wrong_type
from ape.graph.routes import Ends, Routes


class Selection:
    """Each group of identical machines goes by its first, which is measured for all of them."""

    def __init__(self, cluster: Cluster, only: Iterable[str] | None = None) -> None:
        self._cluster, self.is_given = cluster, only is not None
        named = cluster.machines if only is None else _checked(only, cluster)
        self.machines = self._firsts(named)
        self.gpus = [name for name in self.machines if name in cluster.gpus]
        self.cpus = [name for name in self.machines if name not in cluster.gpus]
        # These time only the nodes that their GPUs can't run.
        self.hosts = [name for name in self._firsts(self._hosts()) if name not in self.cpus]

    def gpus_of(self, cpu: str) -> list[str]:
        """The selected GPUs whose hosts are in this CPU's group."""
        group = self._cluster.group_of(cpu)
        return [gpu for gpu in self.gpus if self._cluster.host_of(gpu) in group]

    def links(self) -> set[Ends]:
        """Those that a plan on the selected machines may cross."""
        cluster = self._cluster
        if not self.is_given:
            return set(cluster.network)
        firsts = [*self.machines, *self.hosts]
        ends = {cluster.home, *(name for first in firsts for name in cluster.group_of(first))}
        routes, links = Routes(cluster.network), set()
        for source, destination in permutations(ends, 2):
            with contextlib.suppress(InputError):  # a network need not join every two machines
                links.update(routes.between(source, destination))
        return links

    def involved(self) -> set[str]:
        """The machines that such a plan may give steps to."""
        linked = (name for ends in self.links() for name in ends)
        return set(self._firsts([self._cluster.home, *self.machines, *self.hosts, *linked]))

    def _hosts(self) -> list[str]:
        return [self._cluster.host_of(gpu) for gpu in self.gpus]

    def _firsts(self, names: Iterable[str]) -> list[str]:
        wanted = set(names)
        return [group[0] for group in self._cluster.groups if not wanted.isdisjoint(group)]


def _checked(only: Iterable[str], cluster: Cluster) -> list[str]:
    if isinstance(only, str):
        only = [only]
    if not isinstance(only, Iterable):
        raise wrong_type("`only`", "a list of machines' names", only)
    if not (names := list(only)):
        raise InputError(f"`only` names no machine; there are {', '.join(cluster.machines)}")
    for name in names:
        if not isinstance(name, str):
            raise wrong_type("each item of `only`", "a machine's name", name)
        if name not in cluster.machines:
            raise unknown("machine", name, cluster.machines)
    return names
