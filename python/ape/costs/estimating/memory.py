"""The memory that a graph takes in its own library, what it is for, and which modules hold it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from ape.costs.estimating.allocator import CachingAllocator, allocated_alone
from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.overheads import Overheads
from ape.costs.peak_memory import bytes_in_use, lifetimes, memory_owners, workspaces
from ape.graph.record import GraphRecord, NativeRecord

# Buffers, constants and caches count as parameters, and inputs as activations.
Kind = Literal["parameters", "optimizer", "gradients", "activations", "workspace"]
RESIDENT: tuple[Kind, ...] = ("parameters", "optimizer")


class HeldMemory(NamedTuple):
    span: range  # the positions of the nodes that run while it is held
    nbytes: int
    kind: Kind
    module: str | None  # None for the library's own


class MemoryUse:
    """`totals` has the bytes in use while each node runs."""

    def __init__(self, record: ProfileRecord, machine: str) -> None:
        self._count = max(len(record.graph.nodes), 1)
        self.allocations = [*_values(record, machine), *_workspaces(record, machine)]
        self.totals = bytes_in_use((each[:2] for each in self.allocations), self._count)
        self.nbytes = max(self.totals)
        peak = self.totals.index(self.nbytes)
        self._at_peak = [each for each in self.allocations if peak in each.span and each.nbytes]

    def timeline(self) -> dict[Kind, list[int]]:
        return {
            kind: bytes_in_use((b[:2] for b in self.allocations if b.kind == kind), self._count)
            for kind in get_args(Kind)
        }

    def by_kind(self) -> dict[Kind, int]:
        """At the peak."""
        return {k: sum(b.nbytes for b in self._at_peak if b.kind == k) for k in get_args(Kind)}

    def by_module(self) -> dict[str, Counter[Kind]]:
        """At the peak, without the library's own."""
        found = defaultdict[str, Counter[Kind]](Counter)
        for _, nbytes, kind, module in self._at_peak:
            if module is not None:
                found[module][kind] += nbytes
        return found


def _values(record: ProfileRecord, machine: str) -> Iterator[HeldMemory]:
    graph, costs = record.graph, record.costs[machine]
    is_gpu, native = record.machines[machine].type == "gpu", graph.native or NativeRecord()
    lasting, passing = (CachingAllocator().charge, allocated_alone) if is_gpu else (int, int)
    inputs = {*graph.inputs} - {*graph.resident}
    kinds: dict[str, Kind] = {value: "parameters" for value in graph.leaves if value not in inputs}
    if training := graph.training:
        owners = memory_owners(graph, costs, native)
        kinds |= dict.fromkeys(training.optimizer_state, "optimizer")
        kinds |= {owners.get(value, value): "gradients" for value in training.gradients}
    modules = _modules(graph)
    for value, span in lifetimes(graph, costs, native).items():
        kind = kinds.get(value, "activations")
        nbytes = (lasting if kind in RESIDENT else passing)(graph.nbytes(value))
        yield HeldMemory(span, nbytes, kind, modules.get(value, ""))
    yield HeldMemory(_throughout(graph), sum(map(lasting, native.unused_nbytes)), "parameters", "")


def _modules(graph: GraphRecord) -> dict[str, str]:
    """The module that makes each value, or else the first that reads it."""
    modules = {value: node.module for node in reversed(graph.nodes) for value in node.inputs}
    modules |= dict.fromkeys(graph.inputs, "")
    if graph.training:  # these are named as in "optimizer.exp_avg.head.weight"
        modules |= {v: ".".join(v.split(".")[2:-1]) for v in graph.training.optimizer_state}
    return modules | {value: node.module for value, node in graph.producers.items()}


def _workspaces(record: ProfileRecord, machine: str) -> Iterator[HeldMemory]:
    graph = record.graph
    sizes = dict(zip(graph.by_name, workspaces(graph, record.costs[machine]), strict=False))
    library_nbytes = record.overheads.get(machine, Overheads()).library_nbytes
    if graph.training:
        library_nbytes *= 2  # the backward pass has a thread of its own, and so its own cuBLAS
        for nodes in graph.training.updates:  # the library makes these as one call
            sizes |= dict.fromkeys(nodes, sum(map(sizes.__getitem__, nodes)))
    for at, node in enumerate(graph.nodes):
        yield HeldMemory(range(at, at + 1), sizes[node.name], "workspace", node.module)
    yield HeldMemory(_throughout(graph), library_nbytes, "workspace", None)


def _throughout(graph: GraphRecord) -> range:
    return range(max(len(graph.nodes), 1))
