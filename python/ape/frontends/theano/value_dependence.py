"""How a PyTensor node's time depends on the values in its arguments."""

from collections.abc import Iterator, Sequence

from ape.frontends.theano.library import Apply, Op, family, inner_graph, is_a, is_sparse
from ape.frontends.theano.walking import list_of_nodes
from ape.graph.protocols import ValueTrait


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These take the same steps whatever floats they are given.
_FIXED_OPS = _names(
    """AdvancedIncSubtensor AdvancedIncSubtensor1 AdvancedSubtensor AdvancedSubtensor1 Alloc
    BatchedDot CAReduce CheckAndRaise Cholesky CumOp DeepCopyOp DimShuffle Dot
    ExtractDiag IfElse IncSubtensor Join LogSoftmax LUFactor MakeVector Reshape ScalarFromTensor
    Shape Shape_i Softmax Solve SolveTriangular SpecifyShape Split Subtensor TensorFromScalar"""
)
# These iterate until they converge, or have short cuts for some values.
_ITERATING_SCALAR_OPS = _names(
    """BetaInc BetaIncInv GammaInc GammaIncC GammaIncCInv GammaIncInv Hyp2F1 Ive Jv Kve PolyGamma
    Pow ScalarLoop"""
)
# These take a few instructions for any value. A scalar op in none of these lists, such as a sine
# or a gamma function, chooses its method by its argument's magnitude.
_ARITHMETIC = _names(
    """AND Abs Add Cast Ceil Complex Conj Deg2Rad EQ Floor GE GT Identity Imag InRange Inv Invert
    IsInf IsNan LE LT Maximum Minimum Mul NEQ Neg OR Rad2Deg Real Reciprocal RoundHalfAwayFromZero
    RoundHalfToEven ScalarMaximum ScalarMinimum Second Sqr Sub TrueDiv Trunc XOR"""
)
_BRANCHING = _names("Clip Sgn Sign Switch")
_SLOW_AT_EXTREMES = _names(
    """Exp Exp2 Expm1 Log Log10 Log1mexp Log1p Log2 LogSoftmax ScalarSigmoid ScalarSoftplus Sigmoid
    Softmax Softplus Sqrt Tanh"""
)
# Random matrices are not definite, may be singular, and pivot in other ways than real ones.
_NEEDING_VALID_VALUES = _names("Cholesky LUFactor Solve SolveTriangular")


def value_dependent_args(node: Apply) -> list[int]:
    """The positions of the arguments whose contents may decide the work.

    Integers and masks always may. So may floats, unless every op inside is in `_FIXED_OPS` or is a
    scalar op that doesn't iterate.
    """
    if _has_sparse_values(node) or not all(map(_takes_fixed_steps, _nested_ops(node.op))):
        return list(range(len(node.inputs)))
    dtypes = [getattr(arg.type, "dtype", "") for arg in node.inputs]
    return [i for i, dtype in enumerate(dtypes) if not dtype.startswith(("float", "complex"))]


def constrained_args(node: Apply) -> Sequence[int]:
    """The arguments that aren't made up. A graph always has samples to compute them from.

    A loop's values drift over its steps, and a special function's time depends on their size.
    """
    ops = list(_nested_ops(node.op))
    names = set(map(family, ops))
    by_magnitude = any("magnitude" in _traits(op) for op in ops)
    if by_magnitude or "Scan" in names or names & _NEEDING_VALID_VALUES:
        return range(len(node.inputs))
    return value_dependent_args(node)


def value_traits(node: Apply) -> set[ValueTrait]:
    if len(value_dependent_args(node)) == len(node.inputs):
        return set()
    return {trait for op in _nested_ops(node.op) for trait in _traits(op)}


def _has_sparse_values(node: Apply) -> bool:
    """A sparse matrix's shape says nothing of how many entries it has."""
    return any(map(is_sparse, (*node.inputs, *node.outputs)))


def _nested_ops(op: Op) -> Iterator[Op]:
    """The op and all those inside it, with Elemwise and Blockwise taken off."""
    while (name := family(op)) in ("Elemwise", "Blockwise"):
        op = op.scalar_op if name == "Elemwise" else op.core_op
    yield op
    if inner := inner_graph(op):
        for node in list_of_nodes(*inner):
            yield from _nested_ops(node.op)


def _takes_fixed_steps(op: Op) -> bool:
    """Whether the op itself, apart from any inner graph, has no loop that floats control."""
    name = family(op)
    if name is None or name in _ITERATING_SCALAR_OPS:
        return False
    if name == "Scan":
        return not (op.as_while if hasattr(op, "as_while") else op.info.as_while)
    return name in _FIXED_OPS or is_a(op, "ScalarOp") or inner_graph(op) is not None


def _traits(op: Op) -> tuple[ValueTrait, ...]:
    name = family(op)
    if name in _SLOW_AT_EXTREMES:
        return ("extremes",)
    if name in _BRANCHING:
        return ("order",)
    if name in _ARITHMETIC or not is_a(op, "ScalarOp") or inner_graph(op):
        return ()
    return "extremes", "magnitude", "order"
