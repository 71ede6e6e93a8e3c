"""Tensors as bytes and as arrays, without copies."""

import pickle
from typing import Any

import numpy as np
import torch

import apecore
from ape.graph.protocols import Data, Layout
from apecore.api.arrays import Allocation

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_IN_NUMPY = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_NUMPY_DTYPES = {getattr(torch, name): np.dtype(name) for name in _IN_NUMPY}
_ALIGNMENT = 16
_SLICE_OFFSET = 256  # in elements: a slice's copy is still a slice, and is aligned


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is dense and has data: a pointer, a shape and strides describe it."""
    return is_strided(tensor) and not tensor.is_meta


def is_strided(tensor: torch.Tensor) -> bool:
    """Whether a shape and strides describe the tensor, which may be on the meta device."""
    exotic = tensor.is_quantized or tensor.is_nested
    return type(tensor.detach()) is torch.Tensor and tensor.layout is torch.strided and not exotic


def memory_of(tensor: torch.Tensor) -> object:
    """A key that is equal for tied tensors: those with the same memory and layout."""
    layout = tensor.dtype, tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg()
    if tensor.is_meta:
        return storage_of(tensor), tensor.storage_offset(), layout
    return tensor.device, tensor.data_ptr(), layout


def storage_of(tensor: torch.Tensor) -> int:
    """A number that views of the same memory share, also on the meta device."""
    storage = tensor.untyped_storage()
    return int(storage._cdata if tensor.is_meta else storage.data_ptr())


def layout_of(data: Data) -> Layout:
    if not isinstance(data, torch.Tensor):
        return Layout(type(data).__name__, (), (), len(pickle.dumps(data)))
    steps = zip(data.shape, data.stride(), strict=True)
    strides = tuple(stride * data.itemsize if n > 1 else 0 for n, stride in steps)
    return Layout(dtype_name(data.dtype), tuple(data.shape), strides, data.nbytes)


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor whose memory holds its values. PyTorch may conjugate, negate or zero by a flag."""
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


def strided_copy(tensor: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """A copy with the same strides. `clone` and `to` change those of slices and broadcasts."""
    shape, strides = tensor.shape, tensor.stride()
    offset = _SLICE_OFFSET if tensor.storage_offset() else 0
    block = torch.empty(offset + _span_length(tensor), dtype=tensor.dtype, device=device)
    copy = block.as_strided(shape, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct].copy_(tensor.detach()[distinct])
    return copy.detach()


def as_array(tensor: torch.Tensor) -> np.ndarray | apecore.DeviceArray:
    tensor = resolved(tensor)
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
    memory = Allocation(pointer, stream, tensor)
    return apecore.DeviceArray(memory, pointer, tuple(tensor.shape), strides, dtype)


def from_array(array: np.ndarray | apecore.DeviceArray, dtype: torch.dtype) -> torch.Tensor:
    if not isinstance(array, apecore.DeviceArray):
        tensor = torch.from_numpy(array if array.flags.writeable else array.copy("K"))
    elif array.nbytes:
        tensor = torch.as_tensor(
            _StreamlessInterface(array), device=torch.device("cuda", array.device)
        )
    else:
        return torch.empty(array.shape, dtype=dtype, device=torch.device("cuda", array.device))
    return tensor if tensor.dtype is dtype else tensor.view(dtype)


def span_of(tensor: torch.Tensor) -> torch.Tensor:
    """The elements from a tensor's first to its last, gaps included."""
    return tensor.as_strided((_span_length(tensor),), (1,))


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """The bytes of the tensor's span, whatever its dtype and flags."""
    start, nbytes = (n * tensor.itemsize for n in (tensor.storage_offset(), _span_length(tensor)))
    raw = torch.empty(0, dtype=torch.uint8, device=tensor.device)
    return raw.set_(tensor.untyped_storage(), start, (nbytes,)) if nbytes else raw


def _span_length(tensor: torch.Tensor) -> int:
    steps = ((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return 1 + sum(steps) if tensor.numel() else 0


class Packed:
    """Pickles only a host tensor's span, out of band. PyTorch's pickle copies the whole storage."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = resolved(tensor)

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


class _StreamlessInterface:
    """A device array's CUDA array interface without its stream, which PyTorch would wait for."""

    def __init__(self, array: apecore.DeviceArray) -> None:
        self._array = array
        self.__cuda_array_interface__ = {
            "data": (array.pointer, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
            "version": 2,
        }
