"""Whether two NumPy arrays, or other results of PyTensor's ops, differ by more than rounding."""

import pickle

import cloudpickle
import numpy as np

from ape.graph.protocols import Data


def difference(actual: Data, expected: Data) -> str | None:
    is_array = isinstance(expected, np.ndarray) and not expected.dtype.hasobject
    if not is_array and not np.isscalar(expected):
        return _difference_of_objects(actual, expected)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype} {actual.shape} for {expected.dtype} {expected.shape}"
    if expected.dtype.kind in "fc":
        return _inexact_difference(actual, expected)
    return _disagreement(np.equal(actual, expected))


def _inexact_difference(actual: np.ndarray, expected: np.ndarray) -> str | None:
    """Compare floats in two ways: each element's error, and the norm of all the errors.

    Sums cancel, so an element's tolerance is relative to the largest element. That alone would pass
    a small error in every element, which the norm catches.
    """
    tolerance, finite = float(np.finfo(expected.dtype).eps) ** 0.5, np.isfinite(expected)
    scale = float(np.abs(expected[finite]).max(initial=0))
    agree = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
    if not scale or not agree.all():
        return _disagreement(agree)
    wide = np.result_type(expected, np.float64)
    ours, theirs = (each[finite].astype(wide) / scale for each in (actual, expected))
    share = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return f"the elements are off by {share:.2g} overall" if share > 2 * tolerance else None


def _disagreement(agree: np.ndarray) -> str | None:
    wrong = agree.size - np.count_nonzero(agree)
    return f"{wrong:,} of {agree.size:,} elements disagree" if wrong else None


def _difference_of_objects(actual: Data, expected: Data) -> str | None:
    if type(actual) is not type(expected):
        return f"a {type(actual).__name__} for a {type(expected).__name__}"
    if hasattr(expected, "toarray"):
        return difference(actual.toarray(), expected.toarray())
    if isinstance(expected, list | tuple) and len(actual) == len(expected):
        return next(filter(None, map(difference, actual, expected)), None)
    # Equal objects can pickle differently until they have been through a pickle once.
    one, other = (cloudpickle.dumps(pickle.loads(cloudpickle.dumps(x))) for x in (actual, expected))
    return None if one == other else f"another {type(expected).__name__}"
