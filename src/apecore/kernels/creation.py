"""Arrays that are made from scalars, or from pieces of other arrays."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, device_array
from apecore.errors import ArgumentError
from apecore.jit.expression import Expression, Instruction, arithmetic_dtype
from apecore.jit.launching import Positions
from apecore.kernels.elementwise import Elementwise, write
from apecore.layout import Ints
from apecore.native import cuda
from apecore.streams import current_stream
from apecore.strided import pointer_on


def zeros(shape: Ints, dtype: np.dtype) -> DeviceArray:
    stream = current_stream()
    array = device_array(shape, dtype, stream=stream)
    if array.nbytes:
        cuda.fill_zero(pointer_on(array, stream), array.nbytes, stream.handle)
    return array


def full(shape: Ints, value: DeviceArray | np.ndarray | np.generic) -> DeviceArray:
    array = device_array(shape, value.dtype)
    write(array, value)
    return array


def arange(start: float, stop: float, step: float, dtype: np.dtype) -> DeviceArray:
    """As `numpy.arange`: the step is the difference of the first two elements, in `dtype`."""
    if not step:
        raise ArgumentError("a range's step can't be zero")
    length = max(math.ceil((stop - start) / step), 0)
    first, second = np.array([start, start + step * (length > 1)]).astype(dtype)
    working = np.dtype(arithmetic_dtype(dtype.name))
    ends = np.array([first, second], working)
    return _range(dtype, working)(ends[0], np.diff(ends)[0], Positions.counting((length,)))[0]


def eye(rows: int, columns: int, offset: int, dtype: np.dtype) -> DeviceArray:
    above_the_diagonal = Positions(layout.as_shape((rows, columns)), (-1, 1))
    return _equals(dtype)(above_the_diagonal, np.int64(offset))[0]


def diagonal(array: DeviceArray, offset: int, row_axis: int, column_axis: int) -> DeviceArray:
    """A view, as `numpy.diagonal` gives."""
    pair = layout.normalised_axes([row_axis, column_axis], array.ndim)
    others = [axis for axis in range(array.ndim) if axis not in pair]
    corner = array.transpose([*others, *pair])[..., max(-offset, 0) :, max(offset, 0) :]
    shape = (*corner.shape[:-2], min(corner.shape[-2:]))
    strides = (*corner.strides[:-2], sum(corner.strides[-2:]))
    return DeviceArray(corner._memory, corner.pointer, shape, strides, corner.dtype)


def concatenate(
    parts: Sequence[DeviceArray | np.ndarray], axis: int, dtype: np.dtype
) -> DeviceArray:
    [axis] = layout.normalised_axes([axis], parts[0].ndim)
    if len({(part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ArgumentError(f"shapes {shapes} can't be joined along axis {axis}")
    lengths = [part.shape[axis] for part in parts]
    out = device_array((*parts[0].shape[:axis], sum(lengths), *parts[0].shape[axis + 1 :]), dtype)
    for target, part in zip(split(out, lengths, axis), parts, strict=True):
        write(target, part)
    return out


def split(array: DeviceArray, lengths: Sequence[int], axis: int) -> list[DeviceArray]:
    """Views of consecutive parts of an axis, which have these lengths."""
    [axis] = layout.normalised_axes([axis], array.ndim)
    if sum(lengths) != array.shape[axis] or min(lengths, default=0) < 0:
        raise ArgumentError(f"an axis of length {array.shape[axis]} can't be split into {lengths}")
    ends, whole = np.cumsum(lengths).tolist(), (slice(None),) * axis
    return [array[(*whole, slice(end - n, end))] for n, end in zip(lengths, ends, strict=True)]


@functools.cache
def _range(dtype: np.dtype, working: np.dtype) -> Elementwise:
    name = working.name
    instructions = (
        Instruction("mul", (1, 2), name),
        Instruction("add", (0, 3), name),
        Instruction("cast", (4,), dtype.name),
    )
    return Elementwise(Expression((name, name, "int64"), instructions, (5,)))


@functools.cache
def _equals(dtype: np.dtype) -> Elementwise:
    return Elementwise(
        Expression(("int64", "int64"), (Instruction("eq", (0, 1), dtype.name),), (2,))
    )
