"""Making a trace on CPU tensors record the ops that PyTorch would run on a GPU.

Dropout is one kernel there and keeps a mask of booleans, and attention is fused even with dropout.
The dispatcher is told so for the length of a trace.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ape.errors import InputError
from ape.frontends.torch import schemas
from ape.frontends.torch.training.attention import attention, attention_backward
from ape.frontends.torch.training.random_states import RandomStates
from ape.frontends.torch.training.recorder import Recorder

_RECURRENT = ("lstm.input", "gru.input", "rnn_relu.input", "rnn_tanh.input")

_Kernel = Callable[[OpOverload, schemas.Arguments], Any]


@contextlib.contextmanager
def gpu_ops(recorder: Recorder, random_states: RandomStates) -> Iterator[None]:
    kernels: dict[str, _Kernel] = {
        "dropout": _dropout,
        "scaled_dot_product_attention": partial(_attention, recorder, random_states),
        **dict.fromkeys(_RECURRENT, _refuse_recurrence),
    }
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name, kernel in kernels.items():
            library.impl(
                name, partial(_only_on_fakes, schemas.op_named(name), kernel), "AutogradCPU"
            )
        yield


def _attention(
    recorder: Recorder, states: RandomStates, op: OpOverload, given: schemas.Arguments
) -> Tensor:
    query, mask = given["query"], given["attn_mask"]
    if not _may_be_fused(given):
        with sdpa_kernel(SDPBackend.MATH):
            return _as_usual(op, **given)
    if mask is not None and mask.dtype is torch.bool:  # each call keeps a copy for its gradient
        given["attn_mask"] = torch.where(mask, 0.0, query.new_full((), -math.inf))
    return _Attention.apply(recorder, states, *given.values())


def _may_be_fused(given: schemas.Arguments) -> bool:
    """No fused kernel broadcasts its inputs or gives a mask's gradient, and all may be off."""
    inputs, mask = [given[name] for name in ("query", "key", "value")], given["attn_mask"]
    shared_axes = 1 if given["enable_gqa"] else 2
    flags = torch.backends.cuda
    return (
        all(x.ndim == 4 and x.shape[:shared_axes] == inputs[0].shape[:shared_axes] for x in inputs)
        and (mask is None or not mask.requires_grad)
        and any(
            (
                flags.flash_sdp_enabled(),
                flags.mem_efficient_sdp_enabled(),
                flags.cudnn_sdp_enabled(),
            )
        )
    )


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, recorder: Recorder, states: RandomStates, *arguments: Any) -> Tensor:
        context.recorder, context.states, context.before = recorder, states, states.save()
        result, log_sum = recorder.call(attention, *arguments)
        context.save_for_backward(result, log_sum, *arguments[:4])
        context.options = arguments[4:]
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise InputError(
                "fused attention has no second derivative, which `create_graph` asks for: call it "
                "under `sdpa_kernel(SDPBackend.MATH)`"
            )
        arguments = gradient, *context.saved_tensors, *context.options
        with context.states.rewound_to(context.before):
            gradients = context.recorder.call(attention_backward, *arguments)
        return None, None, *gradients, None, *[None] * len(context.options)


def _only_on_fakes(op: OpOverload, kernel: _Kernel, *args: Any, **kwargs: Any) -> Any:
    """The dispatcher is the whole process's, and another thread may be running a real model."""
    if not isinstance(args[0], FakeTensor):
        return _as_usual(op, *args, **kwargs)
    return kernel(op, schemas.with_defaults(op, schemas.bind(op, args, kwargs)))


def _dropout(op: OpOverload, given: schemas.Arguments) -> Tensor:
    if given["train"] and 0 < given["p"] < 1:
        return torch.native_dropout(*given.values())[0]
    return _as_usual(op, **given)


def _as_usual(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    """Call the op's C++ definition. `op.decompose` prefers one in Python, which may add copies."""
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _refuse_recurrence(op: OpOverload, given: schemas.Arguments) -> None:
    raise InputError(f"ape can't train a recurrent module ({schemas.name_of(op).upper()})")
