"""Shape arithmetic, which stays on the host so that no GPU is waited for to learn a size."""

from collections.abc import Sequence

import numpy as np

from ape.frontends.theano.library import Apply, Variable, family, is_a

_SMALL = 8
_FURTHEST_BACK = 500
_MARK = "ape_host_side"
_READ_SHAPES = frozenset(["Shape", "Shape_i"])
# Given small arguments, these give small results.
_KEEP_SMALL = frozenset(
    """CAReduce CheckAndRaise Assert DimShuffle Elemwise Join MakeVector
    ScalarFromTensor SpecifyShape Subtensor TensorFromScalar""".split()  # noqa: SIM905
)


def is_host_side(variable: Variable) -> bool:
    """Whether it is small, and comes from shapes and constants alone."""
    pending, seen = [variable], {variable}
    while pending:
        variable = pending.pop()
        node = variable.owner
        if not is_array(variable) or getattr(variable.tag, _MARK, False):
            continue
        if node is None:
            if not is_a(variable, "Constant") or np.size(variable.data) > _SMALL:
                return False
        elif family(node.op) not in _READ_SHAPES:
            if family(node.op) not in _KEEP_SMALL or len(seen) > _FURTHEST_BACK:
                return False
            pending += [arg for arg in node.inputs if arg not in seen]
            seen.update(node.inputs)
    return True


def stays_on_host(node: Apply) -> bool:
    if all(_is_scalar(output) for output in node.outputs):
        return family(node.op) is not None
    return family(node.op) in _KEEP_SMALL and all(map(is_host_side, node.inputs))


def is_host_scalar(variable: Variable) -> bool:
    """A kernel can take such a value as a parameter, with no transfer."""
    return all(getattr(variable.type, "broadcastable", ())) and is_host_side(variable)


def remember(originals: Sequence[Variable], stand_ins: Sequence[Variable]) -> None:
    """Stand-ins have no graph behind them to tell where their values come from."""
    for original, stand_in in zip(originals, stand_ins, strict=True):
        setattr(stand_in.tag, _MARK, is_host_side(original))


def is_array(variable: Variable) -> bool:
    return not _is_scalar(variable) and not is_a(variable.type, "NoneTypeT")


def _is_scalar(variable: Variable) -> bool:
    return any(is_a(variable.type, name) for name in ("ScalarType", "Scalar", "SliceType"))
