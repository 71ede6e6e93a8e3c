"""The kernel that copies between device arrays whose layouts differ."""

import functools
import math

import numpy as np

from apecore.jit.elementwise_plan import plan
from apecore.jit.expression import cast
from apecore.jit.launching import PLAN_CACHE_SIZE, KernelLaunch, OperandSpec, spec_of
from apecore.streams import current_stream
from apecore.strided import StridedArray, view


def copy_into(target: StridedArray, source: StridedArray) -> None:
    """Copy between non-empty arrays of one shape and dtype. Any dtype moves, as unsigned words."""
    offsets = [offset for array in (target, source) for offset in (array.pointer, *array.strides)]
    word = np.dtype(f"u{math.gcd(8, target.dtype.itemsize, *offsets)}")
    source, target = _as_words(source, word), _as_words(target, word)
    _launch_for(spec_of(source), spec_of(target))(current_stream(), (source, target))


def _as_words(array: StridedArray, word: np.dtype) -> StridedArray:
    """A view with one more axis, which runs along each element."""
    shape = (*array.shape, array.dtype.itemsize // word.itemsize)
    return view(array, shape, (*array.strides, word.itemsize), word)


@functools.lru_cache(4 * PLAN_CACHE_SIZE)  # words have four sizes
def _launch_for(source: OperandSpec, target: OperandSpec) -> KernelLaunch:
    word = source[2].name
    return plan(cast(word, word), (source, target))
