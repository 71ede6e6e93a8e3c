"""Tiny ops of the usual kinds, as jobs call them and as a model does.

Jobs go through `torch.ops`, which parses arguments more slowly than PyTorch's own bindings.
None of these uses PyTorch's threads, which can take milliseconds to wake on a busy host. `gelu`
would, and so would a norm of more than one row.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from ape.frontends.torch import calls
from ape.graph.native import CallPair

aten = torch.ops.aten


def call_pairs() -> list[CallPair]:
    x, weight, row = (torch.ones(shape, device="cpu") for shape in ((1, 1, 4), (4, 4), (4,)))
    return [
        _pair(aten.linear.default, (x, weight, row), lambda: functional.linear(x, weight, row)),
        _pair(aten.add.Tensor, (x, x), lambda: x + x),
        _pair(aten.mul.Tensor, (x, row), lambda: x * row),
        _pair(aten.mul.Tensor, (x, 0.5), lambda: x * 0.5),
        _pair(aten.silu.default, (x,), lambda: functional.silu(x)),
        _pair(aten.reshape.default, (x, [1, 1, 2, 2]), lambda: x.view(1, 1, 2, 2)),
        _pair(aten.transpose.int, (x, 1, 2), lambda: x.transpose(1, 2)),
        _pair(aten.slice.Tensor, (x, 2, 0, 2), lambda: x[..., :2]),
        _pair(aten.to.dtype, (x, torch.float64), lambda: x.to(torch.float64)),
        _pair(aten.mean.dim, (x, [-1], True), lambda: x.mean(-1, keepdim=True)),
        _pair(aten.cat.default, ([x, x], -1), lambda: torch.cat((x, x), dim=-1)),
        _pair(
            aten.layer_norm.default, (x, [4], row, row), lambda: torch.layer_norm(x, (4,), row, row)
        ),
    ]


def _pair(op: Callable[..., Any], args: tuple[Any, ...], direct: Callable[[], object]) -> CallPair:
    tensors: list[torch.Tensor] = []

    def placeholder(tensor: torch.Tensor) -> calls.Placeholder:
        tensors.append(tensor)
        return calls.Placeholder(len(tensors) - 1)

    template = calls.substituted(args, torch.Tensor, placeholder)
    return CallPair(calls.bound(op, template, {}, several=False), tensors, direct)
