"""A cluster: a topology with the addresses and settings that launch its workers."""

from collections.abc import Iterable, Mapping
from itertools import permutations
from typing import Any, Self

from ape.cluster import cluster_file
from ape.cluster.fields import record, tidy
from ape.cluster.machines import Machine, MpiSettings, machine_name, read_machine
from ape.cluster.topology import LinkType, Topology
from ape.errors import InputError, shortened, unknown, warn_unused
from ape.files import PathLike, read_text
from ape.graph.routes import Ends
from ape.limits import MAX_CLUSTER_FILE_NBYTES, MAX_MACHINES

Machines = Mapping[str, Mapping[str, Any] | Machine]
LinkDicts = Mapping[Ends, Mapping[str, Any] | str]
MachineGroup = tuple[str, ...]


class Cluster(Topology):
    """Machines as `{"a": {"type": "cpu"}, "a-gpu": {"type": "gpu", "host": "a"}}`.

    `network` is `{(source, destination): {"type": "mpi" | "togpu" | "fromgpu"}}`. By default MPI
    joins all CPU machines, and each GPU is joined to its host. `machine_groups` lists machines
    that are identical, so that one is measured for all. `mpi` is a cluster file's `[mpi]` table.
    """

    def __init__(
        self,
        machines: Machines,
        network: LinkDicts | None = None,
        machine_groups: Iterable[Iterable[str]] | None = None,
        *,
        mpi: Mapping[str, Any] | MpiSettings | None = None,
    ) -> None:
        self.machines = _read_machines(machines)
        super().__init__({name: m.host or name for name, m in self.machines.items()}, {})
        for name, machine in self.machines.items():
            if machine.host is not None:
                self._check_cpu(machine.host, f"the host of GPU {name!r}")
        if not self.cpus:
            raise InputError("a cluster needs at least one CPU machine")
        if network is None:
            self.network = self._joined(permutations(self.cpus, 2))
        elif not isinstance(network, Mapping):
            raise InputError("`network` must be {(source, destination): link}")
        else:
            self.network = {ends: self._read_link(ends, link) for ends, link in network.items()}
        self._groups = self._read_groups(machine_groups or ())
        self.mpi = record(MpiSettings, {} if mpi is None else mpi, "[mpi]")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The cluster in a TOML cluster file, or in a hostfile of MPICH or Open MPI."""
        text = read_text(path, MAX_CLUSTER_FILE_NBYTES)
        try:
            entries = cluster_file.parse(text, path)
            cluster = cls(entries["machines"], None, entries.get("groups"), mpi=entries.get("mpi"))
            if "links" in entries:
                cluster.network = cluster._joined(cluster._both_ways(entries["links"]))
        except InputError as error:
            raise InputError(f"{path}: {shortened(error)}") from None
        return cluster

    @property
    def groups(self) -> list[MachineGroup]:
        """Every machine is in one group, alone if it was put in none."""
        return list(dict.fromkeys(map(self.group_of, self.machines)))

    def group_of(self, name: str) -> MachineGroup:
        """The machines that are identical to this one. The first is measured for all."""
        return self._groups.get(name, (name,))

    def address_of(self, name: str) -> str:
        return self.machines[self.host_of(name)].address or name

    def _joined(self, pairs: Iterable[Ends]) -> dict[Ends, LinkType]:
        network: dict[Ends, LinkType] = dict.fromkeys(pairs, "mpi")
        for gpu in self.gpus:
            network[self.host_of(gpu), gpu] = "togpu"
            network[gpu, self.host_of(gpu)] = "fromgpu"
        return network

    def _both_ways(self, links: object) -> list[Ends]:
        pairs = []
        for ends in _lists_of_names(links, "links"):
            if len(ends) != 2 or ends[0] == ends[1]:
                raise InputError(f"a link joins two machines, not {list(ends)}")
            for name in ends:
                self._check_cpu(name, f"an end of link {list(ends)}")
            pairs += [(ends[0], ends[1]), (ends[1], ends[0])]
        return pairs

    def _read_link(self, ends: Ends, link: Mapping[str, Any] | str) -> LinkType:
        if not isinstance(ends, tuple) or len(ends) != 2 or ends[0] == ends[1]:
            raise InputError(f"a link's key must be (source, destination), not {ends!r}")
        for name in ends:
            self._check_known(name, f"link {ends}")
        source, destination = (self.machines[name] for name in ends)
        possible: LinkType
        if source.type == destination.type == "cpu":
            possible = "mpi"
        elif destination.host == ends[0]:
            possible = "togpu"
        elif source.host == ends[1]:
            possible = "fromgpu"
        else:
            raise InputError(f"link {ends}: a GPU can be linked only to its own host")
        given = link.get("type", possible) if isinstance(link, Mapping) else link
        if tidy(str(given)) != possible:
            raise InputError(f"link {ends} must have the type {possible!r}, not {given!r}")
        if isinstance(link, Mapping) and (unused := [key for key in link if key != "type"]):
            warn_unused(f"{unused} in link {ends}: a cluster's links have only a `type`")
        return possible

    def _read_groups(self, given: object) -> dict[str, MachineGroup]:
        groups: dict[str, MachineGroup] = {}
        for index, group in enumerate(_lists_of_names(given, "groups")):
            for name in group:
                self._check_known(name, f"group {index + 1}")
                if name in groups:
                    where = "twice in one group" if groups[name] is group else "in two groups"
                    raise InputError(f"machine {name!r} is {where}")
                groups[name] = group
            if len({self.machines[name].type for name in group}) > 1:
                raise InputError(f"group {list(group)} mixes CPUs with GPUs")
        return groups

    def _check_known(self, name: str, what: str) -> None:
        if name not in self.machines:
            raise InputError(f"{what}: {unknown('machine', name, self.machines)}")

    def _check_cpu(self, name: str, what: str) -> None:
        self._check_known(name, what)
        if self.machines[name].type != "cpu":
            raise InputError(f"{what} must be a CPU machine, and {name!r} is a GPU")

    def __repr__(self) -> str:
        return f"<Cluster of {', '.join(self.machines)}>"


def _read_machines(given: object) -> dict[str, Machine]:
    if not isinstance(given, Mapping):
        raise InputError("`machines` must have a table for each machine's name")
    if len(given) > MAX_MACHINES:
        raise InputError(f"there are {len(given):,} machines, and ape's limit is {MAX_MACHINES:,}")
    machines = {}
    for key, fields in given.items():
        if (name := machine_name(key)) in machines:
            raise InputError(f"two machines are named {name!r}")
        machines[name] = read_machine(name, fields)
    return machines


def _lists_of_names(given: object, key: str) -> list[tuple[str, ...]]:
    def listed(thing: object) -> list[Any]:
        if isinstance(thing, str | Mapping) or not isinstance(thing, Iterable):
            raise InputError(f'`{key}` must be lists of names, as in [["a", "b"]]')
        return sorted(thing, key=str) if isinstance(thing, set | frozenset) else list(thing)

    return [tuple(str(name).strip() for name in listed(names)) for names in listed(given)]
