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

# The variables may be the user's, so the answers aren't kept on them.
_answers: weakref.WeakKeyDictionary[Variable, bool] = weakref.WeakKeyDictionary()


def is_host_side(variable: Variable) -> bool:
    """Whether the value is small, and comes from shapes and constants alone."""
    pending = [variable]
    while pending:
        current = pending.pop()
        if current in _answers:
            continue
        answer = _evident(current)
        args = current.owner.inputs if answer is None else []
        if unknown := [arg for arg in args if arg not in _answers]:
            pending += [current, *unknown]
        else:
            _answers[current] = all(map(_answers.get, args)) if answer is None else answer
    return _answers[variable]


def _evident(variable: Variable) -> bool | None:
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


def remember(originals: Sequence[Variable], stand_ins: Sequence[Variable]) -> None:
    """Mark each stand-in as its original is, since it has no graph behind it to tell by.

    Nothing that is computed from the stand-ins may have been asked about yet.
    """
    for original, stand_in in zip(originals, stand_ins, strict=True):
        setattr(stand_in.tag, _MARK, is_host_side(original))


def is_array(variable: Variable) -> bool:
    return not _is_scalar(variable) and not is_a(variable.type, "NoneTypeT")


def _is_scalar(variable: Variable) -> bool:
    return any(is_a(variable.type, name) for name in ("ScalarType", "Scalar", "SliceType"))
