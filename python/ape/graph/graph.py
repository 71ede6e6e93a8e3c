"""A DAG with its inputs, outputs, names and sample data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ape.errors import WrongTypeError
from ape.graph.dicts.dag import Dag, DagNode, Key, Value, sorted_nodes
from ape.graph.naming import Namer
from ape.graph.native import NativeRun
from ape.graph.posterior import Sampler
from ape.graph.program import Program, ProgramNode
from ape.graph.protocols import Compiler, Data, Frontend, Job
from ape.graph.record import Phase, Source
from ape.graph.settings import Setting
from ape.graph.state import Deferred, LiveData


class Calling:
    """A graph's calling convention. This one takes arrays by position, and returns a list."""

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if kwargs:
            raise WrongTypeError(f"this graph takes its inputs in order, not as {min(kwargs)}=")
        return args

    def result(self, outputs: list[Data]) -> Any:
        return outputs

    def bind(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Callable[[list[Data]], Any]]:
        """A call's inputs, and what makes its result, whose form may depend on the arguments'."""
        return self.inputs(args, kwargs), self.result


class CompiledForm(NamedTuple):
    """The graph as one function of `args`. That gives the outputs, and then each next state."""

    compiler: Compiler
    args: tuple[Value, ...]  # every value that no job makes, but for constants
    is_default: bool = False  # the library's users run it compiled, so a profile measures that


class ReleasedForm(NamedTuple):
    """The graph as the first release made it, where that differs. Its plans are for that form."""

    build: "Callable[[], Graph]"
    difference: str  # what such a graph does, for a warning


class Baseline(NamedTuple):
    """The graph as its own library runs it. `prepare()` compiles it, and gives a function that
    computes the outputs for the sample inputs, in order and in host memory.

    `reference()` gives the same outputs by a cheap route that compiles nothing and shares no code
    with ape's jobs. It gives None if the library has no such route for this graph, which may show
    only once the sizes of intermediate values are known.
    """

    name: str
    prepare: Callable[[], Callable[[], Sequence[Data]]]
    reference: Callable[[], Sequence[Data] | None] | None = None


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a training step's nodes and values are for. See `TrainingRecord`."""

    phases: Mapping[Key, Phase]
    gradients: Sequence[Value]
    optimizer_state: Sequence[Value]
    updates: Sequence[Sequence[Key]]
    repeated_draws: Mapping[Key, Key]
    shared_calls: Mapping[str, Sequence[Sequence[Key]]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Graph:
    """What ape profiles. Make one with `ape.load_graph`, `ape.from_theano` or `ape.from_pymc`.

    `samples` has data for every value that no job makes: the inputs, constants and shared state.
    `labels` proposes a name for each of those.
    """

    dag: Dag
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    samples: Mapping[Value, Data]
    labels: Mapping[Value, str]
    frontend: Frontend
    resident: frozenset[Value] = frozenset()  # these stay where they are used between calls
    seeded: frozenset[Value] = frozenset()  # inputs whose samples ape made from their shapes
    dataless: frozenset[Value] = frozenset()  # their samples have a layout, and no contents
    updates: Mapping[Value, Value] = field(default_factory=dict)  # state, and its next value
    live: Mapping[Value, LiveData] = field(default_factory=dict)  # an open function follows these
    # The library's names for parameters and buffers. By default, state goes by its values' names.
    state_names: Mapping[str, Value] | None = None
    unused_state: Sequence[str] = ()  # the names of those that no node reads
    # Dataless values that are loaded where they are used, and how to make a graph that has those.
    deferred: Mapping[Value, Deferred] = field(default_factory=dict)
    with_stored_weights: "Callable[[Graph, Any], Graph] | None" = None
    released_form: ReleasedForm | None = None
    rewritten: bool = False
    name: str = "graph"
    calling: Calling = field(default_factory=Calling)
    baseline: Baseline | None = None
    compiled: CompiledForm | None = None
    sampler: Sampler | None = None
    sources: Mapping[Key, Source] = field(default_factory=dict)
    native: NativeRun | None = None
    training: Training | None = None
    notes: tuple[str, ...] = ()  # how the graph differs from what the user gave; profiles keep them
    settings: Mapping[str, Setting] = field(default_factory=dict)  # that its file was given

    @property
    def nodes(self) -> list[str]:
        """The nodes' names, in topological order."""
        return list(self.keys)

    @property
    def keys(self) -> Mapping[str, Key]:
        """Each node's key in `dag`, by the node's name."""
        return self._named[0]

    @property
    def names(self) -> Mapping[Value, str]:
        """Each value's name. A node's only output has the node's name."""
        return self._named[1]

    @cached_property
    def _jobs(self) -> dict[Key, tuple[DagNode, Job]]:
        nodes = sorted_nodes(self.dag)
        return {key: (node, self.frontend.importer.job(node)) for key, node in nodes.items()}

    @cached_property
    def _named(self) -> tuple[dict[str, Key], dict[Value, str]]:
        namer = Namer()
        keys = {}
        names = {value: namer.plain(label) for value, label in self.labels.items()}
        for key, (node, job) in self._jobs.items():
            name = namer.numbered(job.label)
            keys[name] = key
            for index, value in enumerate(node.outputs):
                names[value] = namer.plain(f"{name}.{index}") if len(node.outputs) > 1 else name
        return keys, names

    @cached_property
    def _program(self) -> Program:
        def named(values: Iterable[Value]) -> tuple[str, ...]:
            return tuple(self.names[value] for value in values)

        nodes = []
        for name, key in self.keys.items():
            node, job = self._jobs[key]
            nodes.append(ProgramNode(name, job, named(node.args), named(node.outputs)))
        samples = {self.names[value]: data for value, data in self.samples.items()}
        return Program(tuple(nodes), samples, frozenset(named(self.seeded)), self.frontend)

    def __repr__(self) -> str:
        counts = f"{len(self.dag)} nodes, {len(self.inputs)} inputs, {len(self.outputs)} outputs"
        return f"<Graph {self.name}: {counts}>"


def program_of(graph: Graph) -> Program:
    """The form of the graph that workers take."""
    return graph._program


def describe_dataless(graph: Graph) -> str:
    """A clause that names the values that have no contents. There must be some."""
    first, *others = sorted(graph.names[value] for value in graph.dataless)
    return f"{first} and {len(others)} more have no data" if others else f"{first} has no data"
