"""A graph as plain data, with no code: all that planning needs to know of it."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Literal

import msgspec

from ape.graph.settings import Setting

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Phase = Literal["forward", "backward", "optimizer"]


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The base of all saved records. Fields that have their default value are left out."""


class ValueRecord(Record, frozen=True):
    dtype: str
    shape: tuple[Count, ...]
    nbytes: Count


class Source(Record, frozen=True, kw_only=True):
    """The line of the user's code that a node comes from.

    In a probabilistic model, `variables` are those whose terms of the log-density it works for.
    """

    file: str = ""
    line: Count = 0
    variables: tuple[str, ...] = ()

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    def __str__(self) -> str:
        """
        >>> print(Source(file="model.py", line=7, variables=("sigma", "y")))
        model.py:7 (sigma, y)
        """
        variables = f" ({', '.join(self.variables)})" if self.variables else ""
        return f"{self.location}{variables}".strip()


class InnerNode(Record, frozen=True, kw_only=True):
    """A node in a loop's body. `share` is its part of the loop's time, as NumPy calls at home."""

    name: str
    op: str
    share: Annotated[float, msgspec.Meta(ge=0, le=1)]
    source: Source | None = None


class NodeRecord(Record, frozen=True):
    """A node's op and values. Nodes that have the same `signature` share one measurement."""

    name: str
    op: str
    signature: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    views: dict[str, str] = {}  # outputs that may share an input's memory, and that input
    gpu_host_inputs: tuple[Count, ...] = ()  # positions that the GPU form reads from host memory
    gpu_host_outputs: tuple[Count, ...] = ()  # and those that it leaves there
    module: str = ""  # the part of the user's model that it comes from
    overwrites: dict[str, str] = {}  # those of `views` that are the input, changed in place
    phase: Phase = "forward"
    source: Source | None = None
    inner: tuple[InnerNode, ...] = ()  # of a loop's body, in order
    draws_on_gpu: bool = False  # random numbers, so no CUDA graph holds it


class NativeRecord(Record, frozen=True, kw_only=True):
    """How the model differs from its graph, when its own library runs it."""

    # Values that outlive their last use, and inputs that the call frees, each with its last node.
    kept_until: dict[str, str] = {}
    in_place: dict[str, str] = {}  # outputs that overwrite an input, and that input
    unused_nbytes: tuple[Count, ...] = ()  # of each weight or buffer that no node reads
    omitted_nbytes: Count = 0  # of the results that the model computes, and nothing needs


class TrainingRecord(Record, frozen=True, kw_only=True):
    gradients: tuple[str, ...]  # of the parameters, as the update reads them
    optimizer_state: tuple[str, ...]
    updates: tuple[tuple[str, ...], ...]  # the nodes that make up each of the library's own updates
    # Nodes that must draw the same random numbers as an earlier one, and that one.
    repeated_draws: dict[str, str] = {}
    # By path, the forward and backward nodes of each call of a module. It has only those that are
    # called several times, or that call a shared module, whose nodes are under another path.
    shared_calls: dict[str, tuple[tuple[str, ...], ...]] = {}


class GraphRecord(Record, frozen=True, kw_only=True, dict=True, gc=True):
    """A graph's structure and sizes, with `nodes` in topological order.

    A value has no entry in `values` only if a failure kept it from being computed. Each index,
    such as `producers`, is built on first use and then shared, so callers must not change it.
    """

    name: str
    settings: dict[str, Setting] = {}
    rewritten: bool
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    resident: tuple[str, ...] = ()
    seeded: tuple[str, ...] = ()
    dataless: tuple[str, ...] = ()  # weights and inputs that were given with no contents
    updates: dict[str, str] = {}
    state_names: dict[str, str] = {}  # each parameter's and buffer's value, or "" if it is unused
    values: dict[str, ValueRecord]
    nodes: tuple[NodeRecord, ...]
    counts_digest: str = ""  # of the small integer constants: sizes, bounds, numbers of steps
    jobs_digest: str = ""  # of what each node computes, in more detail than its `op` says
    native: NativeRecord | None = None
    training: TrainingRecord | None = None

    @cached_property
    def by_name(self) -> dict[str, NodeRecord]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def producers(self) -> dict[str, NodeRecord]:
        """The node that makes each value. Inputs, constants and state have none."""
        return {value: node for node in self.nodes for value in node.outputs}

    @cached_property
    def edges(self) -> dict[tuple[str, str], tuple[str, ...]]:
        """For each `(parent, child)`, the values that pass between them."""
        passed: dict[tuple[str, str], tuple[str, ...]] = {}
        for node in self.nodes:
            for value in dict.fromkeys(node.inputs):
                if value in self.producers:
                    edge = self.producers[value].name, node.name
                    passed[edge] = (*passed.get(edge, ()), value)
        return passed

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        return self._neighbours((child, parent) for parent, child in self.edges)

    @cached_property
    def children(self) -> dict[str, list[str]]:
        return self._neighbours(self.edges)

    @cached_property
    def views(self) -> dict[str, str]:
        """Each value that may share another's memory, and that other value."""
        return {view: base for node in self.nodes for view, base in node.views.items()}

    @cached_property
    def gpu_draws(self) -> frozenset[str]:
        """The nodes that draw random numbers on a GPU. Most graphs have none."""
        return frozenset(node.name for node in self.nodes if node.draws_on_gpu)

    @cached_property
    def writers(self) -> dict[str, list[str]]:
        """Each state that changes in place, and the nodes that write to it, in order.

        It lives on the machine of the last. Any other state lives at home.
        """
        found = {}
        for state, value in self.updates.items():
            nodes = []
            while (node := self.producers.get(value)) and value in node.overwrites:
                nodes.append(node.name)
                value = node.overwrites[value]
            if nodes and value == state:
                found[state] = nodes[::-1]
        return found

    @property
    def updates_at_home(self) -> dict[str, str]:
        """The state that each call replaces with a new value, and that value."""
        return {old: new for old, new in self.updates.items() if old not in self.writers}

    @property
    def leaves(self) -> list[str]:
        """The values that no node makes."""
        return [value for value in self.values if value not in self.producers]

    @property
    def staying(self) -> frozenset[str]:
        """The values that never change, and stay between calls wherever they are used."""
        return frozenset(self.resident) - self.updates.keys()

    @property
    def fed(self) -> list[str]:
        """What a call starts with at home: inputs that aren't resident, and the state there."""
        resident = set(self.resident)
        inputs = (name for name in self.inputs if name not in resident)
        return list(dict.fromkeys([*inputs, *self.updates_at_home]))

    @property
    def results(self) -> tuple[str, ...]:
        """What a call ends with at home: the outputs, and the next value of the state there."""
        return (*self.outputs, *self.updates_at_home.values())

    def nbytes(self, value: str) -> int:
        """A value's size, or 0 if that is unknown."""
        record = self.values.get(value)
        return record.nbytes if record else 0

    def _neighbours(self, pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {node.name: [] for node in self.nodes}
        for node, neighbour in pairs:
            found[node].append(neighbour)
        return found
