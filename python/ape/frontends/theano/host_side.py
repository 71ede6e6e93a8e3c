"""Shape arithmetic, which stays on the host so that no GPU is waited for to learn a size."""

import weakref
from collections.abc import Sequence

import numpy as np

from ape.frontends.theano.library import Apply, Variable, family, is_a

_MOST_ELEMENTS = 8
_MARK = "ape_host_side"
_READ_SHAPES = frozenset(["Shape", "Shape_i"])
# Given small arguments, these give small results.
_KEEP_SMALL = frozenset(
    """CAReduce CheckAndRaise Assert DimShuffle Elemwise Join MakeVector
    ScalarFromTensor SpecifyShape Subtensor TensorFromScalar""".split()  # noqa: SIM905
)

# The variables may be the user's, so the results of `is_host_side` aren't stored on them.
_cache: weakref.WeakKeyDictionary[Variable, bool] = weakref.WeakKeyDictionary()


def is_host_side(variable: Variable) -> bool:
    """Whether the value is small, and comes from shapes and constants alone."""
    pending = [variable]
    while pending:
        current = pending.pop()
        if current in _cache:
            continue
        answer = _without_arguments(current)
        args = current.owner.inputs if answer is None else []
        if unknown := [arg for arg in args if arg not in _cache]:
            pending += [current, *unknown]
        else:
            _cache[current] = all(map(_cache.get, args)) if answer is None else answer
    return _cache[variable]


def _without_arguments(variable: Variable) -> bool | None:
    """The answer of `is_host_side`, or None if that depends on the node's arguments."""
    if not is_array(variable) or getattr(variable.tag, _MARK, False):
        return True
    if variable.owner is None:
        return is_a(variable, "Constant") and np.size(variable.data) <= _MOST_ELEMENTS
    kind = family(variable.owner.op)
    return None if kind in _KEEP_SMALL else kind in _READ_SHAPES


def stays_on_host(node: Apply) -> bool:
    if all(_is_scalar(output) for output in node.outputs):
        return family(node.op) is not None
    return family(node.op) in _KEEP_SMALL and all(map(is_host_side, node.inputs))


def is_host_scalar(variable: Variable) -> bool:
    """Whether a kernel can take the value as a parameter, with no transfer."""
    return all(getattr(variable.type, "broadcastable", ())) and is_host_side(variable)


def inherit(originals: Sequence[Variable], copies: Sequence[Variable]) -> None:
    """Make each copy host-side if its original is. A copy has no owner from which to tell.

    Call this before `is_host_side` on anything that is computed from the copies.
    """
    for original, copy in zip(originals, copies, strict=True):
        setattr(copy.tag, _MARK, is_host_side(original))


def is_array(variable: Variable) -> bool:
    return not _is_scalar(variable) and not is_a(variable.type, "NoneTypeT")


def _is_scalar(variable: Variable) -> bool:
    return any(is_a(variable.type, name) for name in ("ScalarType", "Scalar", "SliceType"))
