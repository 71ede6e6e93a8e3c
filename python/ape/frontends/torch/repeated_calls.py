"""Tracing a call to PyTorch by copying the nodes of an earlier one that was just like it.

Export spends milliseconds on working out each result's layout, and a model of many layers makes the
same few calls over and over. All of the model's Python still runs, so nothing is assumed about its
layers: only that PyTorch's own functions do the same for the same layouts and settings.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import takewhile
from types import BuiltinFunctionType, EllipsisType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, track_tensor
from torch.overrides import TorchFunctionMode

_COMPILED = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)
_PYTHON_MODULES = ("torch._tensor", "torch.nn.functional")
_SETTINGS = (bool, int, float, str, type(None), EllipsisType, torch.dtype, torch.device)


class _Template(NamedTuple):
    """What the first such call did."""

    inputs: Sequence[fx.Node]  # those of its tensor arguments
    nodes: Sequence[fx.Node]  # the last is the result's
    viewed: Mapping[fx.Node, fx.Node]  # for a view, an earlier node that has its memory
    returned: int | None  # the argument that is itself the result


class _NotComparableError(Exception):
    """An argument has more to it than a key can hold."""


class ReusingRepeatedCalls(TorchFunctionMode):  # type: ignore[misc]
    """Enter this before any other mode, so that the others still see every call."""

    def __init__(self) -> None:
        super().__init__()
        self._templates: dict[Hashable, _Template | None] = {}

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        tracer = None if torch.compiler.is_dynamo_compiling() else _tracer_for(function)
        if tracer is None:
            return function(*args, **kwargs)
        tensors: list[FakeTensor] = []
        try:
            described = _describe((args, tuple(kwargs.items())), tensors)
            inputs = [_node_of(tensor, tracer) for tensor in tensors]
        except _NotComparableError:
            inputs = []
        if not inputs:
            return function(*args, **kwargs)
        repeats = tuple(map(inputs.index, inputs))
        key = id(tracer), function, described, repeats, _global_settings()
        if template := self._templates.get(key):
            return _repeat(template, tensors, inputs, tracer)
        last = next(iter(reversed(tracer.graph.nodes)))
        result = function(*args, **kwargs)
        if key not in self._templates:
            nodes = list(takewhile(lambda node: node is not last, reversed(tracer.graph.nodes)))
            self._templates[key] = _template(tensors, inputs, nodes[::-1], result, tracer)
        return result


def _tracer_for(function: Callable[..., Any]) -> Any:
    """The active tracer, or None if this call may depend on more than its arguments."""
    is_pytorchs = type(function) in _COMPILED or (
        getattr(function, "__module__", None) in _PYTHON_MODULES
    )
    if (
        not is_pytorchs
        or torch.is_grad_enabled()
        or torch._C._is_any_autocast_enabled()
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    tracing = get_proxy_mode()
    return tracing.tracer if tracing and tracing.pre_dispatch else None


def _global_settings() -> Hashable:
    """Those that decide a result's dtype, or the kernel whose layout it has."""
    cuda = torch.backends.cuda
    return (
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
        (torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled),
        (cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled()),
        (cuda.cudnn_sdp_enabled(), cuda.math_sdp_enabled(), *torch._C._get_sdp_priority_order()),
    )


def _describe(thing: Any, tensors: list[FakeTensor]) -> Hashable:
    """A key for some arguments. Their tensors are added to `tensors`."""
    kind = type(thing)
    if kind is FakeTensor and _is_ordinary(thing):
        tensors.append(thing)
        layout = thing.shape, thing.stride(), thing.storage_offset()
        return layout, thing.dtype, thing.fake_device, thing.requires_grad, thing.constant is None
    if kind in _SETTINGS:
        return repr(thing)  # since 1, 1.0 and True are equal, and so are 0.0 and -0.0
    if kind is slice:
        return "slice", _describe((thing.start, thing.stop, thing.step), tensors)
    if kind in (tuple, list, torch.Size):
        return kind, *(_describe(item, tensors) for item in thing)
    raise _NotComparableError


def _is_ordinary(tensor: FakeTensor) -> bool:
    """Whether a layout is all that is known of it. Export also knows small constants' values."""
    return (
        tensor.layout is torch.strided
        and not (tensor._has_symbolic_sizes_strides or tensor.is_conj() or tensor.is_neg())
        and (tensor.constant is None or not tensor.numel())
    )


def _node_of(tensor: FakeTensor, tracer: Any) -> fx.Node:
    slot = get_proxy_slot(tensor, tracer, None)
    if slot is None or (slot.constant is not None and tensor.numel()):
        raise _NotComparableError
    return slot.proxy.node


def _template(
    tensors: Sequence[FakeTensor],
    inputs: Sequence[fx.Node],
    nodes: Sequence[fx.Node],
    result: Any,
    tracer: Any,
) -> _Template | None:
    """None unless the call only added pure nodes, which gave it one ordinary tensor."""
    known = {*inputs, *nodes}
    if not nodes or not all(_is_pure(n) and known.issuperset(n.all_input_nodes) for n in nodes):
        return None
    if type(result) is not FakeTensor or result.constant is not None or result.requires_grad:
        return None
    for tensor, node in ((result, nodes[-1]), *zip(tensors, inputs, strict=True)):
        now = get_proxy_slot(tensor, tracer, None)
        if now is None or now.proxy.node is not (nodes[-1] if tensor is result else node):
            return None
    values, viewed = dict(zip(inputs, tensors, strict=True)), {}
    for node in nodes:
        if (value := node.meta.get("val")) is None:
            continue
        sharing = [each for each in values if torch._C._is_alias_of(values[each], value)]
        if sum(each in inputs for each in sharing) > 1:  # the next call's may not share memory
            return None
        if sharing:
            viewed[node] = sharing[0]
        elif value.storage_offset():
            return None
        values[node] = value
    returned = next((at for at, tensor in enumerate(tensors) if tensor is result), None)
    return _Template(inputs, nodes, viewed, returned)


def _is_pure(node: fx.Node) -> bool:
    op, value = node.target, node.meta.get("val")
    if not isinstance(op, OpOverload) or op.namespace != "aten" or op._schema.is_mutable:
        return False
    return value is None or (type(value) is FakeTensor and _is_ordinary(value))


def _repeat(
    template: _Template, tensors: Sequence[FakeTensor], inputs: Sequence[fx.Node], tracer: Any
) -> FakeTensor:
    copies = dict(zip(template.inputs, inputs, strict=True))
    values = dict(zip(template.inputs, tensors, strict=True))
    for node in template.nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), copies.__getitem__)
        name = tracer.graph._target_to_str(node.target.overloadpacket.__name__)
        copy = copies[node] = tracer.create_node(node.op, node.target, args, kwargs, name)
        copy.meta |= {key: node.meta[key] for key in ("val", "tensor_meta") if key in node.meta}
        if (traced := node.meta.get("val")) is not None:
            shared = values[template.viewed[node]] if node in template.viewed else None
            copy.meta["val"] = values[node] = _like(traced, shared)
    # The model gets a tensor of its own, since it may change that one's layout in place.
    value = copy.meta["val"]
    result = _like(value, value) if template.returned is None else tensors[template.returned]
    track_tensor(result, tracer.proxy(copy), constant=None, tracer=tracer)
    return result


def _like(traced: FakeTensor, shared: FakeTensor | None) -> FakeTensor:
    """A new fake with the layout of `traced`, in the memory of `shared` if that is given."""
    shape, strides = traced.shape, traced.stride()
    with in_kernel_invocation_manager(traced.fake_mode):
        meta = torch.empty_strided(shape, strides, dtype=traced.dtype, device="meta")
        if shared is not None:
            meta.set_(shared.untyped_storage(), traced.storage_offset(), shape, strides)
        return FakeTensor(traced.fake_mode, meta, traced.fake_device)
