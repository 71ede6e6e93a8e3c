"""The least work that a node takes, against which its time is judged."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ape.frontends.theano.fusion import fused_parts
from ape.frontends.theano.library import Apply, family
from ape.graph.protocols import Data, Work

# For each element of the first output, given the length n of the first argument's last axis.
_FLOPS_PER_ELEMENT: dict[str | None, Callable[[int], float]] = {
    "BatchedDot": lambda n: 2 * n,
    "Cholesky": lambda n: n / 3,
    "CholeskySolve": lambda n: 2 * n,
    "Dot": lambda n: 2 * n,
    "LUFactor": lambda n: 2 * n / 3,
    "MatrixInverse": lambda n: 2 * n,
    "Solve": lambda n: 2 * n,
    "SolveTriangular": lambda n: n,
}
_READ_WHAT_THEY_WRITE = ("AdvancedSubtensor", "AdvancedSubtensor1", "ExtractDiag", "IfElse")


def work_of(node: Apply, args: Sequence[Data], outputs: Sequence[Data]) -> Work | None:
    kind = family(node.op.core_op if family(node.op) == "Blockwise" else node.op)
    if kind in (None, "Scan") or (kind == "OpFromGraph" and not fused_parts(node.op)):
        return None
    written = sum(map(_nbytes, outputs))
    read = sum({id(arg): _nbytes(arg) for arg in args}.values())
    if kind in _READ_WHAT_THEY_WRITE:
        read = min(read, written + sum(map(_nbytes, args[1:])) * (kind != "IfElse"))
    if kind not in _FLOPS_PER_ELEMENT:
        return Work(read + written)
    length = args[0].shape[-1]
    flops = _FLOPS_PER_ELEMENT[kind](length) * outputs[0].size
    if kind == "Solve":
        flops += _FLOPS_PER_ELEMENT["LUFactor"](length) * args[0].size
    return Work(read + written, flops, outputs[0].dtype.name)


def _nbytes(data: Data) -> int:
    """An element that is repeated by a stride of 0 is read once."""
    if not isinstance(data, np.ndarray) or not data.size:
        return 0
    return data.itemsize * math.prod(n for n, s in zip(data.shape, data.strides, strict=True) if s)
