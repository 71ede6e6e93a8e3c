"""Arrays in device memory."""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from apecore import layout
from apecore.errors import ArgumentError, UnsupportedTypeError, check_choice
from apecore.layout import Ints
from apecore.pool import CURRENT, Allocation
from apecore.streams import Stream, as_stream


class DeviceArray:
    """A strided array on a GPU. Slices, transposes and most reshapes are views.

    ape orders its own work on an array across streams. Copies that are given no stream have
    finished when they return; those given one may not have.
    """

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

    def copy_to_host(self, out: np.ndarray | None = None, stream: object = None) -> np.ndarray:
        """Copy into `out`, or into a new array whose axes lie in the same order."""
        return transfers.download(self, out, stream)

    def copy_to_device(self, source: Any, stream: object = None) -> None:
        """Copy a host or device array of the same shape and dtype into this one."""
        transfers.assign(self, source, stream)

    def get_ipc_handle(self) -> "ipc.IpcHandle":
        """A picklable handle with which another process on this host can open the same memory."""
        return ipc.handle_for(self)

    def __getitem__(self, index: Any) -> "DeviceArray":
        offset, shape, strides = layout.indexed(self.shape, self.strides, index)
        return DeviceArray(self._memory, self.pointer + offset, shape, strides, self.dtype)

    @property
    def T(self) -> "DeviceArray":
        return view(self, self.shape[::-1], self.strides[::-1])

    def transpose(self, axes: Sequence[int] | None = None) -> "DeviceArray":
        if axes is None:
            return self.T
        if sorted(axis + self.ndim * (axis < 0) for axis in axes) != list(range(self.ndim)):
            raise ArgumentError(f"{tuple(axes)} is not an order of {self.ndim} axes")
        return shuffled(self, axes)

    def reshape(self, *shape: Any) -> "DeviceArray":
        """In C order. As in NumPy, it is a view if that is possible and a copy if not."""
        lengths = shape[0] if len(shape) == 1 and np.iterable(shape[0]) else shape
        new_shape = layout.resolved_shape(self.size, [int(length) for length in lengths])
        dense = layout.dense_strides(new_shape, self.dtype.itemsize)
        if self.size <= 1:
            return view(self, new_shape, dense)
        if strides := layout.reshaped_strides(self.shape, self.strides, new_shape):
            return view(self, new_shape, strides)
        return view(transfers.copy_of(self, "C"), new_shape, dense)

    def __len__(self) -> int:
        if not self.shape:
            raise UnsupportedTypeError("a 0-d array has no length")
        return self.shape[0]

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise UnsupportedTypeError("a device array doesn't move unasked; call copy_to_host()")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return sharing.array_interface(self)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        return sharing.to_dlpack(self, stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return sharing.DLPACK_CUDA, self.device

    def __reduce__(self) -> tuple[Any, ...]:
        return transfers.to_device, (self.copy_to_host(),)

    def __deepcopy__(self, _: object) -> "DeviceArray":
        return transfers.copy_of(self, "K")

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {self.shape} on GPU {self.device}>"


def device_array(
    shape: int | Sequence[int], dtype: DTypeLike = float, order: str = "C", stream: object = None
) -> DeviceArray:
    """An uninitialised array on the current GPU, in "C" or "F" order."""
    check_choice("order", order, ("C", "F"))
    lengths, kind = layout.as_shape(shape), as_dtype(dtype)
    axes = range(len(lengths))[:: 1 if order == "C" else -1]
    strides = layout.dense_strides(lengths, kind.itemsize, axes)
    return allocate(lengths, strides, kind, as_stream(stream))


def device_array_like(array: Any, stream: object = None) -> DeviceArray:
    """An uninitialised array with the shape, dtype and order of a host or device array."""
    array = sharing.as_host_or_device_array(array)
    dtype = as_dtype(array.dtype)
    strides = layout.strides_like(array.shape, array.strides, dtype.itemsize)
    return allocate(array.shape, strides, dtype, as_stream(stream))


def allocate(shape: Ints, strides: Ints, dtype: np.dtype, stream: Stream) -> DeviceArray:
    """`strides` must be dense."""
    nbytes = math.prod(shape) * dtype.itemsize
    memory = CURRENT.pool.take(nbytes, stream) if nbytes else Allocation(0, stream)
    return DeviceArray(memory, memory.pointer, shape, strides, dtype)


def view(
    array: DeviceArray, shape: Ints, strides: Ints, dtype: np.dtype | None = None
) -> DeviceArray:
    dtype = array.dtype if dtype is None else dtype
    return DeviceArray(array._memory, array.pointer, shape, strides, dtype)


def shuffled(array: DeviceArray, axes: Sequence[int | None]) -> DeviceArray:
    """A view with these axes. None adds an axis of length 1, and only such axes may be left out."""
    shape = tuple([1 if axis is None else array.shape[axis] for axis in axes])
    strides = tuple([0 if axis is None else array.strides[axis] for axis in axes])
    result = view(array, shape, strides)
    if result.nbytes != array.nbytes:
        raise ArgumentError(f"can't drop an axis whose length isn't 1 from shape {array.shape}")
    return result


def pointer_on(array: DeviceArray, stream: Stream) -> int:
    """The array's address, for work that is about to be queued on `stream`."""
    array._memory.use_on(stream)
    return array.pointer


def as_dtype(dtype: DTypeLike) -> np.dtype:
    try:
        kind = np.dtype(dtype)
    except TypeError:
        raise UnsupportedTypeError(f"{dtype!r} is not a dtype") from None
    if kind.hasobject or not kind.isnative or kind.subdtype or not kind.itemsize:
        raise UnsupportedTypeError(f"a GPU can't hold dtype {kind}")
    return kind


# The array's methods delegate to these, and they build on all that is above.
from apecore import ipc, sharing, transfers  # noqa: E402
