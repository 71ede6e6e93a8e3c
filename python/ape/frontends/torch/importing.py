"""From an exported program to a `Graph`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ape.errors import InputError
from ape.frontends.torch import compiled
from ape.frontends.torch.arrays import TorchArrays
from ape.frontends.torch.baseline import baseline_of
from ape.frontends.torch.calling import TorchCalling, leaves_of
from ape.frontends.torch.comparing import epsilon_of
from ape.frontends.torch.explaining import HOW_TO_TRAIN
from ape.frontends.torch.exporting import Export, under_capture, with_traced_branches
from ape.frontends.torch.functionalising import functional
from ape.frontends.torch.importer import TorchImporter
from ape.frontends.torch.in_place import with_writes_in_place
from ape.frontends.torch.jobs import TorchJob
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.mutation import Mutations, mutations_of
from ape.frontends.torch.native import native_run
from ape.frontends.torch.recurrent import with_flat_weights
from ape.frontends.torch.stored import with_stored_weights
from ape.frontends.torch.tensors import is_strided, memory_of, resolved
from ape.frontends.torch.translating import Ref, Translator
from ape.graph.dicts.dag import DagNode, dag_of
from ape.graph.graph import Graph, ReleasedForm
from ape.graph.naming import Namer
from ape.graph.protocols import Frontend

_NAMED = (InputKind.PARAMETER, InputKind.BUFFER)
_STORED = (*_NAMED, InputKind.CONSTANT_TENSOR)
_UPDATES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
_FAST_PATH = (
    "PyTorch may run this model's nn.MultiheadAttention by a fused fast path, whose time and "
    "memory differ. The graph is of the model after torch.backends.mha.set_fastpath_enabled(False)."
)


def finished_graph(export: Export) -> Graph:
    """The graph as its user calls it, with the means to import the model again under capture."""
    graph = graph_of(export)
    if export.adapter:
        graph = export.adapter.finish(graph)
        if not graph.dataless:
            masking = ReleasedForm(
                lambda: graph_of(with_traced_branches(export), in_place=False),
                "builds every attention mask",
            )
            graph = replace(graph, released_form=masking)
    if graph.native is None:
        return graph
    native = replace(graph.native, captured_graph=lambda: finished_graph(under_capture(export)))
    return replace(graph, native=native)


def graph_of(export: Export, in_place: bool = True) -> Graph:
    """Without `in_place`, every write to a buffer makes a copy, as older plans expect."""
    if export.program.graph_signature.backward_signature or _has_func_grad(export.program):
        raise InputError(f"the program has a backward pass of its own. {HOW_TO_TRAIN}")
    mutations = mutations_of(export.program.graph, _own_buffers(export.program) if in_place else ())
    program = functional(export.program, in_place) if mutations is None else export.program
    in_spec, out_spec = program.call_spec
    names, mode = Namer(), MathMode.current()
    sources = _Sources(program, leaves_of(in_spec, export.args, export.kwargs), names)
    generator = sources.add("random_state", torch.get_rng_state())
    translator = Translator(names, generator, mode)
    mutations = mutations or Mutations()
    results = translator.translate(program.graph_module, sources.placeholders, mutations)

    returned = list(zip(program.graph_signature.output_specs, results, strict=True))
    leaves = [result for spec, result in returned if spec.kind is OutputKind.USER_OUTPUT]
    outputs = tuple(leaf.value for leaf in leaves if isinstance(leaf, Ref))
    if not outputs:
        raise InputError("the model returns no tensor, so there is nothing to compute")
    changes = [
        (sources.stored[spec.target], new) for spec, new in returned if spec.kind in _UPDATES
    ]
    buffers = {old: new for old, new in (*changes, *translator.written.items()) if old != new}
    roots = {*outputs, translator.generator.value, *translator.checks}
    nodes, _ = needed_for({*roots, *(new.value for new in buffers.values())}, translator.nodes)
    if in_place:
        nodes, buffers = with_writes_in_place(nodes, buffers, outputs, names, mode)
    changes = [*buffers.items(), (generator, translator.generator)]
    updates = {old.value: new.value for old, new in changes if old != new}

    wanted = {*sources.inputs, *outputs, *updates, *updates.values(), *translator.checks}
    nodes, needed = needed_for(wanted, nodes)
    tensors = {value: tensor for value, tensor in sources.tensors.items() if value in needed}
    fixed_outputs = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, Ref)}
    calling = TorchCalling(in_spec, out_spec, sources.fixed, fixed_outputs)
    overwrites_inputs = any(spec.kind is OutputKind.USER_INPUT_MUTATION for spec, _ in returned)
    random_state = tensors[generator.value] if generator.value in updates else None
    resident = frozenset(tensors).difference(sources.inputs)
    constants = resident.difference(updates)
    unused = [
        sources.tensors[v] for v in sorted(sources.tensors.keys() - needed - {generator.value})
    ]
    named = dict(sources.paths(export.program))
    paths = {path: value for path, value in named.items() if value in tensors}
    written = [path for path, value in paths.items() if value in updates]
    copying = ReleasedForm(partial(graph_of, export, in_place=False), "copies state in each call")
    return Graph(
        dag=dag_of(with_flat_weights(node, constants) for node in nodes),
        inputs=tuple(sources.inputs),
        outputs=outputs,
        samples={v: on_host(tensor, copy=v in updates) for v, tensor in tensors.items()},
        labels={value: value for value in tensors},
        frontend=Frontend(TorchImporter(mode), TorchArrays(coarsest_epsilon(nodes))),
        resident=resident,
        dataless=frozenset(value for value, tensor in tensors.items() if tensor.is_meta),
        updates=updates,
        state_names=paths,
        unused_state=[path for path in named if path not in paths],
        with_stored_weights=partial(with_stored_weights, export.module),
        released_form=copying if in_place and written else None,
        name="model" if export.module is None else type(export.module).__name__,
        calling=calling,
        baseline=baseline_of(export, calling, overwrites_inputs, random_state, written),
        native=native_run(export, nodes, translator.traced, unused),
        notes=tuple(_notes(export)),
    )


def _notes(export: Export) -> Iterator[str]:
    if export.was_compiled:
        yield compiled.NOTE
    modules = export.module.modules() if export.module is not None else ()
    if torch.backends.mha.get_fastpath_enabled() and any(
        isinstance(each, torch.nn.MultiheadAttention) and each.batch_first and not each.training
        for each in modules
    ):
        yield _FAST_PATH


class _Sources:
    """The values that no job makes. A parameter's value is its path, as in `state_dict`."""

    def __init__(self, program: ExportedProgram, leaves: Sequence[Any], names: Namer) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.inputs: list[str] = []
        self.fixed: dict[int, tuple[str, object]] = {}
        self.stored: dict[str, Ref] = {}  # by path; tied parameters have one value
        self._names = names
        self._by_memory: dict[object, Ref] = {}
        state, arguments = {**program.state_dict, **program.constants}, enumerate(leaves)
        self.placeholders: list[Any] = []
        for spec in program.graph_signature.input_specs:
            if spec.kind is InputKind.USER_INPUT:
                self.placeholders.append(self._argument(spec.arg.name, *next(arguments)))
            elif spec.kind in _STORED:
                self.placeholders.append(self._stored(spec.target, state[spec.target]))
            else:
                kind = spec.kind.name.lower().replace("_", " ")
                raise InputError(f"ape can't place {spec.arg.name}, which is a {kind}")

    def add(self, name: str, tensor: torch.Tensor) -> Ref:
        value = self._names.plain(name)
        self.tensors[value] = tensor
        return Ref(value, tensor.dtype)

    def paths(self, exported: ExportedProgram) -> Iterator[tuple[str, str]]:
        """Each parameter's and buffer's path and value. Functionalisation drops tied ones."""
        state = {**exported.state_dict, **exported.constants}
        for spec in exported.graph_signature.input_specs:
            if spec.kind in _NAMED:
                tied = self._by_memory.get(memory_of(state[spec.target]))
                if ref := self.stored.get(spec.target, tied):
                    yield spec.target, ref.value

    def _argument(self, name: str, position: int, leaf: object) -> object:
        if not isinstance(leaf, torch.Tensor):
            self.fixed[position] = name, leaf
            return leaf
        _check_dense(name, leaf)
        ref = self.add(name, leaf)
        self.inputs.append(ref.value)
        return ref

    def _stored(self, path: str, tensor: torch.Tensor) -> Ref:
        _check_dense(path, tensor)
        memory = memory_of(tensor)
        if memory not in self._by_memory:
            self._by_memory[memory] = self.add(path, tensor)
        self.stored[path] = self._by_memory[memory]
        return self.stored[path]


def _has_func_grad(program: ExportedProgram) -> bool:
    """Export leaves the tensors that `torch.func.grad` wraps among the program's constants."""
    tensors = filter(torch.is_tensor, program.constants.values())
    return any(map(torch._C._functorch.is_gradtrackingtensor, tensors))


def _own_buffers(program: ExportedProgram) -> list[torch.fx.Node]:
    """The placeholders of the buffers whose memory the graph reaches by no other name."""
    state, specs = {**program.state_dict, **program.constants}, program.graph_signature.input_specs
    used = [
        (spec.kind, node, state[spec.target].untyped_storage()._cdata)
        for spec, node in zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
        if spec.kind in _STORED and node.users and state[spec.target].layout is torch.strided
    ]
    sharing = Counter(storage for _, _, storage in used)
    return [node for kind, node, at in used if kind is InputKind.BUFFER and sharing[at] == 1]


def _check_dense(name: str, tensor: torch.Tensor) -> None:
    if not is_strided(tensor):
        raise InputError(f"{name} is not a plain dense tensor, and ape moves no other kind")


def on_host(tensor: torch.Tensor, copy: bool) -> torch.Tensor:
    return resolved(tensor.detach().to("meta" if tensor.is_meta else "cpu", copy=copy))


def needed_for(wanted: Iterable[str], nodes: Sequence[DagNode]) -> tuple[list[DagNode], set[str]]:
    """The nodes and values that the wanted values rest on."""
    kept, needed = [], set(wanted)
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            kept.append(node)
            needed.update(node.args)
    return kept[::-1], needed


def coarsest_epsilon(nodes: Iterable[DagNode]) -> float:
    return max((_epsilon(node.fn) for node in nodes), default=0.0)


def _epsilon(job: TorchJob) -> float:
    epsilons = [epsilon_of(dtype) for dtype in job.output_dtypes]
    if torch.float32 in job.output_dtypes:
        epsilons.append(job.mode.float32_epsilon(job.label))
    return max(epsilons)
