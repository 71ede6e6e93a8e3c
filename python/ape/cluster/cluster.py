"""A cluster: its machines, the links between them, and which machines are alike."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec

from ape.errors import InputError
from ape.graph.routes import Ends

LinkType = Literal["mpi", "togpu", "fromgpu"]


class Machine(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A CPU worker, or a GPU that the worker `host` drives."""

    type: Literal["cpu", "gpu"] = "cpu"
    host: str | None = None
    device: Annotated[int, msgspec.Meta(ge=0)] = 0
    threads: Annotated[int, msgspec.Meta(ge=1)] | None = None


class Cluster:
    """Machines as `{"a": {"type": "cpu"}, "a-gpu": {"type": "gpu", "host": "a"}}`.

    `network` is `{(source, destination): {"type": "mpi" | "togpu" | "fromgpu"}}`. By default MPI
    joins all CPU machines, and each GPU is joined to its host. `machine_groups` lists machines
    that are identical, so that one is measured for all.
    """

    def __init__(
        self,
        machines: Mapping[str, Mapping[str, Any]],
        network: Mapping[Ends, Mapping[str, Any]] | None = None,
        machine_groups: Iterable[Iterable[str]] | None = None,
    ) -> None:
        self.machines = {name: _machine(name, fields) for name, fields in machines.items()}
        if not self.cpus:
            raise InputError("a cluster needs at least one CPU machine")
        for name in self.gpus:
            if self.machines[name].host not in self.cpus:
                raise InputError(f"GPU {name!r} needs a 'host' that is one of the CPU machines")
        self.network = self._default_network()

    @property
    def cpus(self) -> list[str]:
        return [name for name, machine in self.machines.items() if machine.type == "cpu"]

    @property
    def gpus(self) -> list[str]:
        return [name for name, machine in self.machines.items() if machine.type == "gpu"]

    @property
    def home(self) -> str:
        """The first CPU machine: inputs start there and outputs end there."""
        return self.cpus[0]

    def host_of(self, name: str) -> str:
        """The CPU machine whose worker does this machine's work."""
        return self.machines[name].host or name

    def _default_network(self) -> dict[Ends, LinkType]:
        network: dict[Ends, LinkType] = {
            (a, b): "mpi" for a in self.cpus for b in self.cpus if a != b
        }
        for gpu in self.gpus:
            network[self.host_of(gpu), gpu] = "togpu"
            network[gpu, self.host_of(gpu)] = "fromgpu"
        return network

    def __repr__(self) -> str:
        return f"<Cluster of {', '.join(self.machines)}>"


def _machine(name: str, fields: Mapping[str, Any]) -> Machine:
    try:
        return msgspec.convert(dict(fields), Machine)
    except msgspec.ValidationError as error:
        raise InputError(f"machine {name!r}: {error}") from None
