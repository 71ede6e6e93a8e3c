"""The base of `DeviceArray`: memory, a layout and views, with nothing that copies or launches.

Kernel launches, copies and sharing are written against this class, and `DeviceArray`'s methods
are written with them. A view or a copy has the class of the array that it was made from.
"""

import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

import numpy as np

from apecore import layout
from apecore.errors import ArgumentError, UnsupportedTypeError
from apecore.layout import Ints
from apecore.pool import CURRENT, Allocation
from apecore.streams import Stream


class StridedArray:
    """A shape, strides and dtype over an allocation of device memory."""

    __slots__ = ("__weakref__", "_memory", "dtype", "nbytes", "pointer", "shape", "strides")

    def __init__(
        self, memory: Allocation, pointer: int, shape: Ints, strides: Ints, dtype: np.dtype
    ) -> None:
        self._memory = memory
        self.pointer = pointer
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> int:
        return self._memory.device

    @property
    def flags(self) -> dict[str, bool]:
        return {"C_CONTIGUOUS": self.is_c_contiguous(), "F_CONTIGUOUS": self.is_f_contiguous()}

    def is_c_contiguous(self) -> bool:
        dense = layout.dense_strides(self.shape, self.dtype.itemsize)
        return layout.same_strides(self.shape, self.strides, dense)

    def is_f_contiguous(self) -> bool:
        return self.T.is_c_contiguous()

    def __getitem__(self, index: Any) -> Self:
        offset, shape, strides = layout.indexed(self.shape, self.strides, index)
        return type(self)(self._memory, self.pointer + offset, shape, strides, self.dtype)

    @property
    def T(self) -> Self:
        return view(self, self.shape[::-1], self.strides[::-1])

    def transpose(self, axes: Sequence[int] | None = None) -> Self:
        if axes is None:
            return self.T
        if sorted(axis + self.ndim * (axis < 0) for axis in axes) != list(range(self.ndim)):
            raise ArgumentError(f"{tuple(axes)} is not an order of {self.ndim} axes")
        return with_axes(self, axes)

    def __len__(self) -> int:
        if not self.shape:
            raise UnsupportedTypeError("a 0-d array has no length")
        return self.shape[0]


ArrayT = TypeVar("ArrayT", bound=StridedArray)


def allocate_like(array: ArrayT, strides: Ints, stream: Stream) -> ArrayT:
    """An uninitialised array of the same class, shape and dtype, with these dense strides."""
    memory = CURRENT.pool.take(array.nbytes, stream) if array.nbytes else Allocation(0, stream)
    return type(array)(memory, memory.pointer, array.shape, strides, array.dtype)


def view(array: ArrayT, shape: Ints, strides: Ints, dtype: np.dtype | None = None) -> ArrayT:
    """An array over the same memory, from the same first element. The layout is not checked."""
    dtype = array.dtype if dtype is None else dtype
    return type(array)(array._memory, array.pointer, shape, strides, dtype)


def with_axes(array: ArrayT, axes: Sequence[int | None]) -> ArrayT:
    """A view with these axes. None adds an axis of length 1, and only such axes may be left out."""
    shape = tuple([1 if axis is None else array.shape[axis] for axis in axes])
    strides = tuple([0 if axis is None else array.strides[axis] for axis in axes])
    result = view(array, shape, strides)
    if result.nbytes != array.nbytes:
        raise ArgumentError(f"can't drop an axis whose length isn't 1 from shape {array.shape}")
    return result


def pointer_on(array: StridedArray, stream: Stream) -> int:
    """The array's address, for work that is about to be queued on `stream`."""
    array._memory.use_on(stream)
    return array.pointer
