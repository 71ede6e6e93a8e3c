"""The least work that a node takes, against which its time is judged."""

import math
from collections.abc import Sequence

import torch
from torch._ops import OpOverload

from ape.frontends.torch import schemas
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.tensors import dtype_name
from ape.graph.protocols import Data, Work

# The position of the argument whose last axis is summed over.
_PRODUCTS = {"addmm": 1, "baddbmm": 1, "bmm": 0, "linear": 0, "matmul": 0, "mm": 0}
_GATHERS = {"embedding", "gather", "index", "index_select"}
_STREAMING = {
    *("batch_norm", "group_norm", "instance_norm", "layer_norm", "native_layer_norm", "rms_norm"),
    *("adaptive_avg_pool2d", "avg_pool2d", "max_pool2d", "log_softmax", "softmax", "_softmax"),
    *("amax", "amin", "argmax", "argmin", "cumsum", "max", "mean", "min", "std", "sum", "var"),
    *("cat", "contiguous", "flatten", "pad", "reshape", "stack", "to", "_to_copy", "gelu", "where"),
}


def work_of(
    op: OpOverload, args: Sequence[Data], outputs: Sequence[Data], mode: MathMode
) -> Work | None:
    """None for work on tensor cores, whose limit ape doesn't measure, and for unfamiliar ops."""
    name, written = schemas.name_of(op), sum(map(_nbytes, outputs))
    read = sum({id(arg): _nbytes(arg) for arg in args}.values())
    if name in _PRODUCTS:
        dtype = outputs[0].dtype
        if dtype is torch.float64 or (dtype is torch.float32 and not mode.tf32_products):
            flops = 2 * args[_PRODUCTS[name]].shape[-1] * outputs[0].numel()
            return Work(read + written, flops, dtype_name(dtype))
    if name in _GATHERS:
        return Work(min(read, written + sum(map(_nbytes, args[1:]))) + written)
    return Work(read + written) if name in _STREAMING or torch.Tag.pointwise in op.tags else None


def _nbytes(data: Data) -> int:
    """An element that is repeated by a stride of 0 is read once."""
    if not isinstance(data, torch.Tensor) or not data.numel():
        return 0
    lengths = (n for n, stride in zip(data.shape, data.stride(), strict=True) if stride)
    return int(data.itemsize * math.prod(lengths))
