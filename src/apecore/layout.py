"""Checks of shapes and dtypes, and arithmetic on strides. It needs no GPU."""

import ctypes
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from apecore.errors import ArgumentError, OutOfRangeError, UnsupportedTypeError, check_choice

Ints = tuple[int, ...]


def as_shape(shape: Any) -> Ints:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise UnsupportedTypeError(f"a shape is made of integers, unlike {shape!r}") from None
    if any(length < 0 for length in lengths):
        raise ArgumentError(f"a shape can't have negative lengths, as {shape!r} has")
    return lengths


def as_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        kind = np.dtype(dtype)
    except TypeError:
        raise UnsupportedTypeError(f"{dtype!r} is not a dtype") from None
    if kind.hasobject or not kind.isnative or kind.subdtype or not kind.itemsize:
        raise UnsupportedTypeError(f"a GPU can't hold dtype {kind}")
    return kind


def axis_order(strides: Sequence[int]) -> list[int]:
    """The axes from slowest to fastest.

    >>> axis_order((8, 800, 80))
    [1, 2, 0]
    """
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def dense_strides(shape: Ints, itemsize: int, order: Sequence[int] | None = None) -> Ints:
    """Strides with no gaps. `order` lists the axes from slowest to fastest; C order by default.

    >>> dense_strides((2, 3), 8), dense_strides((2, 3), 8, [1, 0])
    ((24, 8), (8, 16))
    """
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def strides_in_order(shape: Ints, itemsize: int, order: str) -> Ints:
    """Dense strides in "C" or "F" order."""
    check_choice("order", order, ("C", "F"))
    return dense_strides(shape, itemsize, range(len(shape))[:: 1 if order == "C" else -1])


def same_strides(shape: Ints, these: Sequence[int], those: Sequence[int]) -> bool:
    """Whether two sets of strides address the same elements. Axes of length 1 don't count."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, these, those, strict=True))


@functools.lru_cache(maxsize=4096)
def is_dense(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Whether the elements fill one block of memory, in some order of the axes."""
    return same_strides(shape, strides, dense_strides(shape, itemsize, axis_order(strides)))


@functools.lru_cache(maxsize=4096)
def strides_like(shape: Ints, strides: Ints, itemsize: int) -> Ints:
    """Dense strides with the axes in the same order: `strides` themselves, if they are dense."""
    if is_dense(shape, strides, itemsize):
        return strides
    repeats = any(n > 1 and s == 0 for n, s in zip(shape, strides, strict=True))
    return dense_strides(shape, itemsize, None if repeats else axis_order(strides))


def offset_range(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest and highest offsets of any element."""
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)


def span_of(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The bytes that a non-empty view spans, gaps included, and its first element's offset."""
    lowest, highest = offset_range(array.shape, array.strides)
    memory: Any = (ctypes.c_char * (highest - lowest + array.itemsize)).from_address(
        array.ctypes.data + lowest
    )
    memory.owner = array
    return np.frombuffer(memory, np.uint8), -lowest


def coalesce(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[Ints, list[Ints]]:
    """The fewest axes, one at least, that visit several arrays' elements in the same order.

    >>> coalesce((2, 3, 4), [(12, 4, 1), (0, 0, 1)])
    ((6, 4), [(4, 1), (0, 1)])
    """
    lengths: list[int] = []
    steps: list[list[int]] = []  # for each axis, each array's stride
    for axis, length in enumerate(shape):
        if length == 1:
            continue
        here = [array[axis] for array in strides]
        if steps and steps[-1] == [stride * length for stride in here]:
            lengths[-1] *= length
            steps[-1] = here
        else:
            lengths.append(length)
            steps.append(here)
    if not lengths:
        return (1,), [(0,)] * len(strides)
    return tuple(lengths), list(zip(*steps, strict=True))


def broadcast_strides(shape: Ints, strides: Ints, target: Ints) -> Ints:
    """An array's strides once it is broadcast to the shape `target`."""
    padding = (0,) * (len(target) - len(shape))
    return padding + tuple(0 if n == 1 else s for n, s in zip(shape, strides, strict=True))


def broadcast_shape(shapes: Sequence[Ints]) -> Ints:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArgumentError(f"shapes {', '.join(map(str, shapes))} don't broadcast") from None


def resolved_shape(size: int, shape: Sequence[int]) -> Ints:
    """`shape` for `size` elements, with any -1 worked out."""
    known = math.prod(length for length in shape if length != -1)
    resolved = tuple(size // known if length == -1 and known else length for length in shape)
    if math.prod(resolved) != size or min(resolved, default=0) < 0 or list(shape).count(-1) > 1:
        raise ArgumentError(f"can't reshape {size} elements to {tuple(shape)}")
    return resolved


def reshaped_strides(shape: Ints, strides: Ints, new_shape: Ints) -> Ints | None:
    """The strides of a reshaped view, or None if the reshape needs a copy.

    >>> reshaped_strides((4, 6), (12, 2), (8, 3)), reshaped_strides((4, 6), (1, 4), (8, 3))
    ((6, 2), None)
    """
    lengths, [steps] = coalesce(shape, [strides])
    runs = list(zip(lengths, steps, strict=True))
    left, stride = runs.pop()
    new_strides = []
    for length in reversed(new_shape):
        if left == 1 and runs:
            left, stride = runs.pop()
        if left % length:
            return None
        new_strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(new_strides))


def indexed(shape: Ints, strides: Ints, index: Any) -> tuple[int, Ints, Ints]:
    """The offset, shape and strides that NumPy's basic indexing gives."""
    items = list(index) if isinstance(index, tuple) else [index]
    spare = len(shape) - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise OutOfRangeError(f"too many indices for an array of shape {shape}")
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[at : at + 1] = [slice(None)] * spare
    axes = iter(zip(shape, strides, strict=True))
    offset, kept = 0, []
    for item in items:
        if item is None:
            kept.append((1, 0))
            continue
        if isinstance(item, bool) or not (isinstance(item, slice) or hasattr(item, "__index__")):
            raise UnsupportedTypeError(f"a device array takes integers and slices, not {item!r}")
        length, stride = next(axes)
        if isinstance(item, slice):
            chosen = range(length)[item]
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), chosen.step * stride))
        elif -length <= item < length:
            offset += operator.index(item) % length * stride
        else:
            raise OutOfRangeError(f"index {item} is out of bounds for an axis of length {length}")
    return offset, tuple(n for n, _ in kept), tuple(s for _, s in kept)


def normalised_axes(axes: Sequence[int] | None, ndim: int) -> list[int]:
    """The axes as non-negative numbers. None means every axis."""
    if axes is None:
        return list(range(ndim))
    if not all(-ndim <= axis < ndim for axis in axes):
        raise ArgumentError(f"an array of {ndim} dimensions doesn't have axes {tuple(axes)}")
    return [int(axis) % ndim for axis in axes]


def around_axis(shape: Ints, strides: Ints, axis: int) -> tuple[int, int, int]:
    """A dense array's memory as (outer, length of the axis, inner).

    >>> around_axis((2, 3, 4), (8, 16, 48), 0)
    (12, 2, 1)
    """
    faster = (n for a, n in enumerate(shape) if a != axis and strides[a] < strides[axis])
    inner = math.prod(faster) if shape[axis] > 1 else 1
    return math.prod(shape) // (shape[axis] * inner), shape[axis], inner
