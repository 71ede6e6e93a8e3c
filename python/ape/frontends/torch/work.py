"""The operations and bytes that a PyTorch op needs, against which its time is judged."""

from collections.abc import Sequence

import torch
from torch._ops import OpOverload

from ape.frontends.torch import schemas
from ape.frontends.torch.math_mode import MathMode
from ape.graph.protocols import Layout, Work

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
    op: OpOverload,
    args: Sequence[Layout],
    outputs: Sequence[Layout],
    read_nbytes: int,
    mode: MathMode,
) -> Work | None:
    """None for work on tensor cores, whose limit ape doesn't measure, and for unfamiliar ops."""
    name, written = schemas.name_of(op), sum(output.distinct_nbytes for output in outputs)
    if op.namespace != "aten":
        return None
    if name in _PRODUCTS:
        dtype = outputs[0].dtype
        if dtype == "float64" or (dtype == "float32" and not mode.tf32_products):
            flops = 2 * args[_PRODUCTS[name]].shape[-1] * outputs[0].size
            return Work(read_nbytes + written, flops, dtype)
    if name in _GATHERS:
        indices = sum(arg.distinct_nbytes for arg in args[1:])
        return Work(min(read_nbytes, written + indices) + written)
    is_streaming = name in _STREAMING or torch.Tag.pointwise in op.tags
    return Work(read_nbytes + written) if is_streaming else None
