"""Ops whose results don't fit the dtype that they declare, as a softmax of integers doesn't.

The library passes such a result on as it is. ape's kernels and transfers trust the declared dtype,
so the graph is corrected where it can be, and a result is never cast at the cost of its values.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ape.errors import InputError
from ape.frontends.theano.library import Apply, Op, Variable, family, is_a, is_dense
from ape.frontends.theano.walking import list_of_nodes
from ape.graph.protocols import Data

# In some versions, these declare their argument's dtype even if that is an integer.
_GIVE_FRACTIONS = frozenset(
    """Cholesky Det Eig Eigh Eigvalsh Expm LU LUFactor MatrixInverse MatrixPinv SLogDet Softmax SVD
    TensorInv TensorSolve""".split()  # noqa: SIM905
)
# These may rightly give integers or booleans for an argument of a wider kind.
_MAY_NARROW = frozenset(
    """ArgSortOp Argmax CAReduce CheckAndRaise Elemwise MaxAndArgmax Nonzero SearchsortedOp Shape
    Shape_i""".split()  # noqa: SIM905
)


def dtype_needed(node: Apply) -> str | None:
    """The dtype that the node's arguments must be cast to for right results, if there is one."""
    op = node.op.core_op if family(node.op) == "Blockwise" else node.op
    kind = "Softmax" if is_a(op, "Softmax") or is_a(op, "LogSoftmax") else family(op)
    if kind != "CumOp" and kind not in _GIVE_FRACTIONS:
        return None
    declared = np.dtype(node.outputs[0].type.dtype)
    if declared.kind not in "biu":
        is_whole = np.dtype(node.inputs[0].type.dtype).kind in "biu"
        if kind == "Softmax":
            # PyTensor 3 subtracts an integer maximum, which may wrap or make its rewrites loop.
            return declared.name if is_whole else None
        # PyTensor 2 declares float16 for the SVD of int16, and computes float64.
        return "float64" if is_whole and declared == np.float16 else None
    if kind != "CumOp":
        return "float64"
    # 32 bits seldom overflow, and widening them would double the bytes that a common op moves.
    return np.cumsum(np.zeros(1, declared)).dtype.name if declared.itemsize < 4 else None


def widened(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of a graph in which each node's arguments are cast to its `dtype_needed`.

    The outputs are unchanged if no node needs a cast, or if a later node can't take wider values.
    """
    new: dict[Variable, Variable] = {}
    for node in list_of_nodes(inputs, outputs):
        args = [new.get(arg, arg) for arg in node.inputs]
        rebuilt = _rebuilt(node, args) if any(arg in new for arg in node.inputs) else node
        if rebuilt is not None and (dtype := dtype_needed(rebuilt)):
            rebuilt = _rebuilt(node, [x.astype(dtype) if is_dense(x) else x for x in args])
        if rebuilt is None:
            return list(outputs)
        if rebuilt is not node:
            new.update(zip(node.outputs, rebuilt.outputs, strict=True))
    return [new.get(output, output) for output in outputs]


def _rebuilt(node: Apply, args: Sequence[Variable]) -> Apply | None:
    """The node on other arguments, or None if it would refuse them or cast them back."""
    op, changed = node.op, [b for a, b in zip(node.inputs, args, strict=True) if a.type != b.type]
    if not changed:
        return node.clone_with_new_inputs(args)
    try:
        rebuilt = _for_argument(op, changed[0]).make_node(*args)
    except (TypeError, ValueError, IndexError, AssertionError, NotImplementedError):
        return None
    result = getattr(rebuilt.outputs[0].type, "dtype", None)
    holds = result is not None and all(
        is_dense(x) and np.can_cast(x.type.dtype, result, "same_kind") for x in changed
    )
    return rebuilt if holds or family(op) in _MAY_NARROW else None


def _for_argument(op: Op, arg: Variable) -> Op:
    """An op like `op` for a new argument. Some remember the dtypes of their first one."""
    if is_a(op, "SymbolicOp") and (is_a(op, "Softmax") or is_a(op, "LogSoftmax")):
        return type(op)(axis=op.axis)(arg).owner.op
    if not (is_a(op, "Sum") or is_a(op, "Prod")):
        return op
    return op if np.can_cast(arg.type.dtype, op.dtype) else type(op)(axis=op.axis)


def as_declared(node: Apply) -> Callable[[Sequence[Data]], list[Data]]:
    """A function that gives the node's results their declared dtypes, or raises."""
    dtypes = [np.dtype(v.type.dtype) if is_dense(v) else None for v in node.outputs]

    def convert(results: Sequence[Data]) -> list[Data]:
        return [
            data if dtype is None else _without_loss(np.asarray(data), dtype, node.op)
            for data, dtype in zip(results, dtypes, strict=True)
        ]

    return convert


def _without_loss(array: np.ndarray, dtype: np.dtype, op: Op) -> np.ndarray:
    """`array` as `dtype`. Floats may be rounded but not overflow, and no other value may change."""
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        converted = (array if dtype.kind == "c" else array.real).astype(dtype)
    rounds = dtype.kind == "c" or (dtype.kind == "f" and not np.iscomplex(array).any())
    overflows = rounds and np.isinf(converted).sum() > np.isinf(array).sum()
    if (rounds and not overflows) or np.array_equal(converted, array):
        return converted
    raise InputError(
        f"{op} declares a result of {dtype}, which can't hold the {array.dtype} values that it "
        f'computes. Cast its arguments first, with `.astype("{array.dtype}")`, or declare that type'
    )
