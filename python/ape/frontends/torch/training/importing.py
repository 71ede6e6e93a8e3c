"""From a model, a loss and an optimiser to the `Graph` of one step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.utils import _pytree as pytree

from ape.errors import InputError, WrongTypeError
from ape.frontends.torch.arrays import TorchArrays
from ape.frontends.torch.call_log import LoggedCall
from ape.frontends.torch.call_pairs import training_call_pairs
from ape.frontends.torch.calling import TorchCalling
from ape.frontends.torch.exporting import checked_arguments, copy_of_input
from ape.frontends.torch.importer import TorchImporter
from ape.frontends.torch.importing import coarsest_epsilon, needed_for, on_host
from ape.frontends.torch.in_place import with_writes_in_place
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.mutation import Mutations
from ape.frontends.torch.native import first_of_each_call, marked_nodes
from ape.frontends.torch.python_time import time_between_calls
from ape.frontends.torch.training import lifetimes
from ape.frontends.torch.training.baseline import baseline_of
from ape.frontends.torch.training.modules import shared_calls
from ape.frontends.torch.training.optimizers import Group, groups_of
from ape.frontends.torch.training.step import TrainingStep
from ape.frontends.torch.training.tracing import TracedStep, argument_names, trace_step
from ape.frontends.torch.training.translating import StepTranslator, drawing_on_gpus, repeated_draws
from ape.frontends.torch.training.updating import Trained, Updates, with_batch_norms_in_place
from ape.frontends.torch.translating import Ref
from ape.graph.dicts.dag import DagNode, Key, dag_of
from ape.graph.graph import Graph, Training
from ape.graph.naming import Namer
from ape.graph.native import NativeRun, PythonTimes
from ape.graph.protocols import Frontend
from ape.graph.readers import Readers


def training_graph(model: Any, args: Any, kwargs: Any, step: TrainingStep) -> Graph:
    if not isinstance(model, torch.nn.Module):
        raise WrongTypeError(
            f"to train, `model` must be a torch.nn.Module, not a {type(model).__name__}"
        )
    arguments = pytree.tree_map_only(Tensor, copy_of_input, checked_arguments(args, kwargs))
    _check_modules(model)
    optimizer = step.optimizer_for(model)
    groups = groups_of(optimizer)
    trained = [parameter for group in groups for parameter in group.parameters]
    traced = trace_step(model, arguments, step, trained)
    dag = _StepDag(traced)
    updates = dag.add_updates(groups, optimizer)
    is_random = dag.generator in dag.updates
    samples = {v: on_host(x, copy=v in dag.updates) for v, x in dag.tensors.items()} | updates.state
    if not is_random:
        del samples[dag.generator]
    inputs = tuple(dag.values[node] for node in traced.inputs)
    baseline = baseline_of(
        model, arguments, replace(step, optimizer=optimizer), samples.get(dag.generator)
    )
    return Graph(
        dag=dag_of(dag.nodes),
        inputs=inputs,
        outputs=(dag.values[traced.loss],),
        samples=samples,
        labels={value: value for value in samples},
        frontend=Frontend(TorchImporter(dag.mode), TorchArrays(coarsest_epsilon(dag.nodes))),
        resident=frozenset(samples).difference(inputs),
        dataless=frozenset(value for value, tensor in samples.items() if tensor.is_meta),
        updates=dag.updates,
        state_names={
            path: dag.values[node] for path, node in traced.paths.items() if _is_saved(model, path)
        },
        name=type(model).__name__,
        calling=_calling(model, *arguments),
        baseline=None if traced.loss_may_use_model else baseline,
        native=NativeRun(
            kept_until=lifetimes.kept_until(traced.trace, dag.values, dag.nodes),
            in_place=lifetimes.in_place(traced.trace, dag.values, dag.nodes, samples),
            omitted_nbytes=lifetimes.omitted_nbytes(traced.trace, dag.values, dag.nodes),
            time_python=partial(_time_python, model, arguments, traced.calls, dag.first_of_call),
            call_pairs=training_call_pairs,
        ),
        training=Training(
            phases=dag.phases | dict.fromkeys((node.key for node in updates.nodes), "optimizer"),
            gradients=[dag.values[node] for node in traced.gradients.values()],
            optimizer_state=list(updates.state),
            updates=updates.calls,
            repeated_draws=repeated_draws(dag.nodes),
            shared_calls=dag.shared_calls,
        ),
        notes=traced.notes,
    )


class _StepDag:
    """The nodes of a traced step. `values` has the name of each FX node that is one tensor."""

    def __init__(self, traced: TracedStep) -> None:
        self._traced, self._names, self.mode = traced, Namer(), MathMode.current()
        sources = traced.trace.sources
        refs = {node: Ref(self._names.plain(name), x.dtype) for node, (name, x) in sources.items()}
        self.generator = self._names.plain("random_state")
        translator = StepTranslator(self._names, Ref(self.generator, torch.uint8), self.mode)
        known = translator.translate_nodes(traced.trace.graph, refs, Mutations())
        self._refs = {node: ref for node, ref in known.items() if isinstance(ref, Ref)}
        self.values = {node: ref.value for node, ref in self._refs.items()}

        ends = (traced.loss, *traced.gradients.values(), *traced.buffers.values())
        roots = {
            *map(self.values.__getitem__, ends),
            translator.generator.value,
            *translator.checks,
        }
        nodes, _ = needed_for(roots, list(map(drawing_on_gpus, translator.nodes)))
        nodes, self.updates = self._with_buffers_in_place(nodes)
        self.nodes, needed = needed_for({*roots, *self.updates.values()}, nodes)
        if translator.generator.value != self.generator:
            self.updates[self.generator] = translator.generator.value
        kept = {*traced.inputs, *traced.paths.values()}
        self.tensors = {self.generator: torch.get_rng_state()} | {
            refs[n].value: x
            for n, (_, x) in sources.items()
            if n in kept or refs[n].value in needed
        }
        origins = {
            node.key: translator.traced[node.outputs[0]]
            for node in self.nodes
            if node.outputs[0] in translator.traced
        }
        self.phases = {key: origin.meta["phase"] for key, origin in origins.items()}
        self.shared_calls = shared_calls(origins)
        self.first_of_call = first_of_each_call(marked_nodes(self.nodes, translator.traced))

    def add_updates(self, groups: Sequence[Group], optimizer: Optimizer) -> Updates:
        traced, refs = self._traced, self._refs
        trained = {}
        for node, gradient in traced.gradients.items():
            path, tensor = traced.trace.sources[node]
            state = optimizer.state.get(tensor, {})
            trained[id(tensor)] = Trained(path, tensor, refs[node], refs[gradient], state)
        sizes = {each.gradient.value: each.tensor.nbytes for each in trained.values()}
        readers = Readers(self.nodes, lambda node: node.fn.aliases, sizes)
        dtypes = {
            v: d for n in self.nodes for v, d in zip(n.outputs, n.fn.output_dtypes, strict=True)
        }

        def ordering(bucket: Sequence[Trained]) -> list[Ref]:
            written, given = zip(*((x.value.value, x.gradient.value) for x in bucket), strict=True)
            return [Ref(value, dtypes[value]) for value in readers.to_wait_for(written, given)]

        updates = Updates(self._names, self.mode, ordering)
        for group in groups:
            updates.add(group, [trained[id(x)] for x in group.parameters if id(x) in trained])
        self.nodes = [*self.nodes, *updates.nodes]
        self.updates |= updates.next_values
        return updates

    def _with_buffers_in_place(
        self, nodes: Sequence[DagNode]
    ) -> tuple[list[DagNode], dict[str, str]]:
        changes = {self._refs[old]: self._refs[new] for old, new in self._traced.buffers.items()}
        updates = {old.value: new.value for old, new in changes.items()}
        nodes, done = with_batch_norms_in_place(nodes, updates)
        others = {old: new for old, new in changes.items() if old.value not in done}
        outputs = [self.values[self._traced.loss]]
        nodes, others = with_writes_in_place(nodes, others, outputs, self._names, self.mode)
        return nodes, updates | {old.value: new.value for old, new in others.items()}


def _time_python(
    model: torch.nn.Module,
    arguments: Any,
    calls: Sequence[LoggedCall] | None,
    first_of_call: Mapping[int, Key],
) -> PythonTimes:
    """The forward pass's, or no paces. The trace has the branches that an eager step takes."""
    args, kwargs = arguments
    gaps = time_between_calls(model, args, kwargs, calls) if calls and first_of_call else None
    times = gaps.by_node(first_of_call) if gaps else PythonTimes({})
    return times._replace(depends_on_tracing=False, depends_on_capture=False)


def _check_modules(model: torch.nn.Module) -> None:
    for path, module in model.named_modules():
        where = path or "the model"
        if any(map(torch.nn.parameter.is_lazy, module.parameters(recurse=False))):
            raise InputError(f"{where} is lazy, and has no sizes yet: call the model once first")
        tracks = isinstance(module, _BatchNorm) and module.training and module.track_running_stats
        if tracks and module.momentum is None:
            raise InputError(
                f"{where} has `momentum=None`, so its steps differ: give it a momentum"
            )


def _is_saved(model: torch.nn.Module, path: str) -> bool:
    """Whether `state_dict` has the parameter or buffer."""
    owner, _, name = path.rpartition(".")
    return name not in model.get_submodule(owner)._non_persistent_buffers_set


def _calling(model: torch.nn.Module, args: Any, kwargs: Mapping[str, Any]) -> TorchCalling:
    """A step takes the model's arguments, and gives the loss."""
    leaves, nesting = pytree.tree_flatten((args, kwargs))
    named = enumerate(zip(argument_names(model, args, kwargs), leaves, strict=True))
    fixed = {at: (name, leaf) for at, (name, leaf) in named if not isinstance(leaf, Tensor)}
    return TorchCalling(nesting, pytree.tree_structure(0), fixed, {})
