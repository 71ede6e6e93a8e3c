"""The operations and bytes that a PyTensor node needs, against which its time is judged."""

from collections.abc import Callable, Sequence

from ape.frontends.theano.fusion import fused_parts
from ape.frontends.theano.library import Apply, family
from ape.graph.protocols import Layout, Work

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


def work_of(
    node: Apply, args: Sequence[Layout], outputs: Sequence[Layout], read_nbytes: int
) -> Work | None:
    kind = family(node.op.core_op if family(node.op) == "Blockwise" else node.op)
    if kind in (None, "Scan") or (kind == "OpFromGraph" and not fused_parts(node.op)):
        return None
    if any(each.shape and not each.strides for each in (*args, *outputs)):  # a sparse matrix
        return None
    written = sum(output.distinct_nbytes for output in outputs)
    if kind in _READ_WHAT_THEY_WRITE:
        indices = 0 if kind == "IfElse" else sum(arg.distinct_nbytes for arg in args[1:])
        read_nbytes = min(read_nbytes, written + indices)
    if kind not in _FLOPS_PER_ELEMENT or not args[0].shape:
        return Work(read_nbytes + written)
    length = args[0].shape[-1]
    flops = _FLOPS_PER_ELEMENT[kind](length) * outputs[0].size
    if kind == "Solve":
        flops += _FLOPS_PER_ELEMENT["LUFactor"](length) * args[0].size
    return Work(read_nbytes + written, flops, outputs[0].dtype)
