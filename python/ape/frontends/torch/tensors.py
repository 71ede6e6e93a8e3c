"""Tensors as bytes and as arrays, without copies."""

import pickle
from typing import Any

import numpy as np
import torch

import apecore
from apecore.pool import Memory

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_IN_NUMPY = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in _IN_NUMPY}
_ALIGNMENT = 16


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_array(tensor: torch.Tensor) -> np.ndarray | apecore.DeviceArray:
    if tensor.dtype not in _NUMPY_DTYPES:
        tensor = tensor.view(_INTEGERS[tensor.itemsize])
    if not tensor.is_cuda:
        array: np.ndarray = tensor.numpy()
        return array
    stream, dtype = apecore.current_stream(), _NUMPY_DTYPES[tensor.dtype]
    if stream.device != tensor.get_device():
        with apecore.use_device(tensor.get_device()):
            stream = apecore.current_stream()
    pointer, strides = tensor.data_ptr(), tuple([dtype.itemsize * s for s in tensor.stride()])
    memory = Memory(pointer, stream, tensor)
    return apecore.DeviceArray(memory, pointer, tuple(tensor.shape), strides, dtype)


def from_array(array: np.ndarray | apecore.DeviceArray, dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(array, apecore.DeviceArray):
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy("K"))
    elif array.nbytes:
        tensor = torch.as_tensor(_Lent(array), device=torch.device("cuda", array.device))
    else:
        return torch.empty(array.shape, dtype=dtype, device=torch.device("cuda", array.device))
    return tensor if tensor.dtype is dtype else tensor.view(dtype)


def span_of(tensor: torch.Tensor) -> torch.Tensor:
    """The elements from a tensor's first to its last, gaps included."""
    steps = ((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided((1 + sum(steps) if tensor.numel() else 0,), (1,))


class Packed:
    """A host tensor's own pickle copies all of its storage, and into the stream."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        tensor = self._tensor
        span = pickle.PickleBuffer(span_of(tensor).view(torch.uint8).numpy().data)
        return _unpacked, (span, dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride())


def _unpacked(
    span: bytes, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    if 0 in shape:
        return torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="cpu")
    raw = from_array(np.frombuffer(span, np.uint8), torch.uint8)
    aligned = raw.clone() if raw.data_ptr() % _ALIGNMENT else raw
    return aligned.view(getattr(torch, dtype)).as_strided(shape, strides)


class _Lent:
    """A device array's own interface names a stream, which PyTorch would wait for."""

    def __init__(self, array: apecore.DeviceArray) -> None:
        self._array = array
        self.__cuda_array_interface__ = {
            "data": (array.pointer, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "version": 2,
        }
