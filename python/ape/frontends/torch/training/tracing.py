"""Running one training step on fake tensors, and leaving the model as it was."""

import contextlib
import inspect
import reprlib
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree

from ape.errors import InputError
from ape.frontends.torch import compiled, known_values
from ape.frontends.torch.attributes import Snapshot
from ape.frontends.torch.call_log import LoggedCall, logging_calls
from ape.frontends.torch.explaining import explained
from ape.frontends.torch.exporting import IN_TRANSFORMERS_5
from ape.frontends.torch.meta_as_cpu import meta_as_cpu
from ape.frontends.torch.side_effects import CallMonitor, undoing_side_effects
from ape.frontends.torch.tensors import is_strided, storage_of
from ape.frontends.torch.training.autocasting import Autocasting
from ape.frontends.torch.training.gpu_ops import gpu_ops
from ape.frontends.torch.training.hidden_state import check_new_tensors, refusing_state_outside
from ape.frontends.torch.training.modules import ModuleTracker
from ape.frontends.torch.training.optimizers import buckets_of
from ape.frontends.torch.training.random_states import RandomStates
from ape.frontends.torch.training.recorder import Recorder
from ape.frontends.torch.training.step import TrainingStep
from ape.frontends.torch.training.trace import Trace
from apecore.api.execution import collector_paused

_ONE_TRACE = threading.Lock()  # a trace changes PyTorch's dispatcher for the whole process
_NORM_EPSILON = 1e-6  # as in `clip_grad_norm_`
_HINT = "Check that `loss(model(*args, **kwargs)).backward()` runs"
_CPU_AUTOCAST = (
    "The model turns autocast on for a CPU, and the graph has a CPU's casts. A GPU keeps more ops "
    "in float32: give `autocast=torch.bfloat16` for those."
)
_UNTRAINED = (
    "The optimiser lacks some parameters that need gradients: {}. PyTorch's loop adds those "
    "up from step to step, and so takes more time and memory, and clips to another norm. Freeze "
    "them with `requires_grad_`."
)


class _Stored(NamedTuple):
    """A parameter or a buffer."""

    node: fx.Node
    fake: Tensor


@dataclass(frozen=True)
class TracedStep:
    """All of a step but the optimiser's update. Parameters and buffers go by their placeholders."""

    trace: Trace
    inputs: Sequence[fx.Node]
    loss: fx.Node
    paths: Mapping[str, fx.Node]  # a tied tensor has several
    gradients: Mapping[fx.Node, fx.Node]
    buffers: Mapping[fx.Node, fx.Node]  # those that change, and their next values
    notes: tuple[str, ...]
    calls: Sequence[LoggedCall] | None  # that `forward` made, unless running it again would compile
    loss_may_use_model: bool  # and not only its result, so that it is no loss for a copy of it


def trace_step(
    model: torch.nn.Module, arguments: Any, step: TrainingStep, trained: Sequence[Tensor]
) -> TracedStep:
    """`arguments` are positional and then named. `trained` has the optimiser's parameters."""
    tracker = ModuleTracker(model)
    trace, fakes = Trace(tracker), _Fakes()
    recorder, random_states = Recorder(trace), RandomStates(trace.graph)
    autocasting = Autocasting()
    with (
        explained(f"ape can't trace a training step of {type(model).__name__}", _HINT),
        _ONE_TRACE,
        collector_paused(),
        undoing_side_effects(model) as monitor,
        torch.compiler.set_stance("force_eager"),
    ):
        stored = _swap_for_fakes(model, trace, fakes)
        inputs, (args, kwargs) = _fake_arguments(model, arguments, trace, fakes)
        by_id = {id(trace.sources[each.node][1]): each for each in stored.values()}
        if strangers := [each for each in trained if id(each) not in by_id]:
            shape = tuple(strangers[0].shape)
            raise InputError(f"the optimiser has a tensor of shape {shape} that isn't the model's")
        with (
            tracker.watching(),
            step.checkpointing(model),
            random_states.installed(),
            gpu_ops(recorder, random_states),
            autocasting.installed(),
            known_values.traced_by(trace.node_of),
            _library_branches(),
            meta_as_cpu(data for _, data in trace.sources.values()),
            torch.enable_grad(),
            fakes.mode,
            recorder,
        ):
            with logging_calls(model, trace.graph) as log:
                loss, loss_may_use_model = _forward(model, args, kwargs, step, trace, monitor)
            trace.phase = "backward"
            loss.backward()
            trace.phase = "optimizer"
            _check_parameters(model, stored, trace)
            if step.max_grad_norm:
                _clip(list(model.parameters()), step.max_grad_norm)
            wanted = (by_id[id(each)] for each in trained)
            gradients = {n: trace.node_of(x.grad) for n, x in wanted if x.grad is not None}
            untrained = [
                path
                for path, (node, fake) in stored.items()
                if node not in gradients and fake.is_leaf and fake.grad is not None
            ]
            buffers = dict(_changed_buffers(model, stored, trace))
            loss_node = trace.node_of(loss)
    if not gradients:
        raise InputError("the loss doesn't depend on any of the optimiser's parameters")
    applies = {
        _CPU_AUTOCAST: autocasting.devices == {"cpu"},
        compiled.NOTE: monitor.saw_compile,
        _UNTRAINED.format(reprlib.repr(untrained)): bool(untrained),
    }
    notes = tuple(filter(applies.get, applies))
    paths = {path: each.node for path, each in stored.items()}
    calls = None if monitor.saw_compile else log.calls
    return TracedStep(
        trace, inputs, loss_node, paths, gradients, buffers, notes, calls, loss_may_use_model
    )


def _forward(
    model: torch.nn.Module,
    args: Any,
    kwargs: Any,
    step: TrainingStep,
    trace: Trace,
    monitor: CallMonitor,
) -> tuple[Tensor, bool]:
    """The loss, and whether computing it may have looked into the model."""
    before, earlier = Snapshot(model), set[fx.Node]()

    def loss(result: Any) -> Tensor:
        earlier.update(trace.graph.nodes)
        return step.loss(result)

    with refusing_state_outside(model):
        monitor.start(model)  # so that it watches the loss too
        value = replace(step, loss=loss).forward(model, args, kwargs, "cuda")
        monitor.stop(model)
    has_new_tensors = check_new_tensors(before)
    parameters = (node for node, (_, data) in trace.sources.items() if data.requires_grad)
    return value, has_new_tensors or any(node.users.keys() - earlier for node in parameters)


class _Fakes:
    def __init__(self) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)

    def like(self, name: str, tensor: Tensor) -> Tensor:
        """A fake tensor on the CPU, wherever the real one is."""
        if not is_strided(tensor):
            raise InputError(f"{name} is not a plain dense tensor, and ape moves no other kind")
        with self.mode:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu"
            )


def _swap_for_fakes(model: torch.nn.Module, trace: Trace, fakes: _Fakes) -> dict[str, _Stored]:
    """By path. `undoing_side_effects` puts the real tensors back."""
    named = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    _check_tensors(named)
    by_id: dict[int, _Stored] = {}
    for path, tensor in named:
        if id(tensor) not in by_id:
            fake = fakes.like(path, tensor)
            if isinstance(tensor, torch.nn.Parameter):
                fake = torch.nn.Parameter(fake, tensor.requires_grad)
            by_id[id(tensor)] = _Stored(trace.add_source(path, tensor, fake), fake)
    stored = {path: by_id[id(tensor)] for path, tensor in named}
    for path, (_, fake) in stored.items():
        owner, _, name = path.rpartition(".")
        module = model.get_submodule(owner)
        (module._parameters if name in module._parameters else module._buffers)[name] = fake
    return stored


def _check_tensors(named: Sequence[tuple[str, Tensor]]) -> None:
    """Tied tensors are one object. Two objects in one memory would each get their own update."""
    for path, tensor in named:
        if tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
            raise InputError(f"ape can't run the hook on the gradient of {path}")
    spans = {id(x): (*_span(x), i) for i, (_, x) in enumerate(named) if is_strided(x) and x.numel()}
    neighbours = pairwise(sorted(spans.values()))
    if overlaps := [(i, j) for (_, end, i), (start, _, j) in neighbours if start < end]:
        first, second = (named[i][0] for i in min(overlaps))  # by the model's order, not addresses
        raise InputError(
            f"{first} and {second} are two tensors in one memory: make them one object to "
            "tie them, or clone one"
        )


def _span(tensor: Tensor) -> tuple[tuple[int, int], tuple[int, int]]:
    """The start and end, as a storage and a byte, of memory that the tensor surely covers."""
    storage, start = storage_of(tensor), tensor.storage_offset() * tensor.itemsize
    is_dense = is_non_overlapping_and_dense_or_false(tensor)
    return (storage, start), (storage, start + (tensor.nbytes if is_dense else tensor.itemsize))


def _fake_arguments(
    model: torch.nn.Module, arguments: Any, trace: Trace, fakes: _Fakes
) -> tuple[list[fx.Node], Any]:
    """The placeholders of the tensors among the arguments, and the arguments with fakes."""
    leaves, nesting = pytree.tree_flatten(arguments)
    inputs = []
    for position, name in enumerate(argument_names(model, *arguments)):
        if isinstance(real := leaves[position], Tensor):
            leaves[position] = fakes.like(name, real)
            inputs.append(trace.add_source(name, real, leaves[position]))
    return inputs, nesting.unflatten(leaves)


def argument_names(model: torch.nn.Module, args: Any, kwargs: Any) -> list[str]:
    """For each leaf of the arguments, the name of the parameter of `forward` that it goes to."""
    names = [*inspect.signature(model.forward).parameters, *["args"] * len(args)]
    named = [*zip(names, args, strict=False), *kwargs.items()]
    return [name for name, value in named for _ in pytree.tree_leaves(value)]


def _library_branches() -> contextlib.AbstractContextManager[object]:
    caches = sys.modules.get("transformers.cache_utils")
    if not hasattr(caches, IN_TRANSFORMERS_5):
        return contextlib.nullcontext()
    from ape.frontends.torch.huggingface.eager_branches import eager_branches

    return eager_branches()


def _check_parameters(model: torch.nn.Module, stored: Mapping[str, _Stored], trace: Trace) -> None:
    for path, parameter in model.named_parameters():
        if path not in stored or trace.node_of(parameter) is not stored[path].node:
            raise InputError(f"`forward` changes the parameter {path}, and only an optimiser may")


def _changed_buffers(
    model: torch.nn.Module, stored: Mapping[str, _Stored], trace: Trace
) -> Iterator[tuple[fx.Node, fx.Node]]:
    trained = [(path, each) for path, each in model.named_parameters() if each.requires_grad]
    for path, buffer in model.named_buffers(remove_duplicate=False):
        if path in stored and (latest := trace.node_of(buffer)) is not stored[path].node:
            for name, parameter in trained:
                if buffer.untyped_storage() is parameter.untyped_storage():
                    raise InputError(
                        f"`forward` makes the buffer {path} a view of {name}, so the optimiser "
                        "would change both: clone it"
                    )
            yield stored[path].node, latest


def _clip(parameters: Sequence[Tensor], max_norm: float) -> None:
    """As `clip_grad_norm_` does on a GPU, in the buckets of the update."""
    gradients = [each.grad for each in parameters if each.grad is not None]
    with torch.no_grad():
        norms = [
            torch.linalg.vector_norm(torch.stack(torch._foreach_norm(bucket)))
            for bucket in buckets_of(gradients)
        ]
        total = torch.linalg.vector_norm(torch.stack(norms)) if norms[1:] else norms[0]
        scale = (max_norm / (total + _NORM_EPSILON)).clamp(max=1.0)
        for bucket in buckets_of(gradients):
            torch._foreach_mul_(bucket, scale)
