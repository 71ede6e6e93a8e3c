"""Offering an array to other libraries, through `__cuda_array_interface__` and DLPack."""

from typing import Any

from apecore.array_copies import copy_of
from apecore.devices import use_device
from apecore.errors import SharingError
from apecore.native import cuda
from apecore.pool import Allocation
from apecore.sharing import dlpack
from apecore.streams import as_stream, default_stream, is_entered
from apecore.strided import StridedArray, pointer_on

_NO_ORDERING = -1  # the stream that a DLPack consumer passes if it will synchronise by itself


def array_interface(array: StridedArray) -> dict[str, Any]:
    memory = array._memory
    if memory.stream._is_foreign:
        with use_device(memory.device):
            memory.use_on(default_stream())
    _note_export(memory)
    return {
        "version": 3,
        "data": (array.pointer if array.nbytes else 0, not memory.writable),
        "shape": array.shape,
        "strides": None if array.is_c_contiguous() else array.strides,
        "typestr": array.dtype.str,
        "descr": array.dtype.descr,
        "stream": memory.stream.handle,
    }


def to_dlpack(
    array: StridedArray,
    stream: int | None,
    *,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    device, dtype = (dlpack.CUDA, array.device), array.dtype
    if dl_device is not None and tuple(dl_device) != device:
        raise SharingError(f"{array} can't be exported to device {dl_device}; copy it there first")
    if dtype.kind not in dlpack.TYPE_CODES or any(s % dtype.itemsize for s in array.strides):
        raise SharingError(f"DLPack can't describe {array} with strides {array.strides}")
    if not array._memory.writable and not copy:
        raise SharingError("DLPack can't mark this array as read-only; pass copy=True")
    with use_device(array.device):
        if copy:
            array = copy_of(array, "K")
        if stream != _NO_ORDERING:
            pointer_on(array, as_stream(stream or 0))
    _note_export(array._memory)
    steps = tuple(stride // dtype.itemsize for stride in array.strides)
    kind = (dlpack.TYPE_CODES[dtype.kind], 8 * dtype.itemsize, 1)
    return cuda.dlpack_export(array, array.pointer, device, kind, array.shape, steps)


def _note_export(memory: Allocation) -> None:
    """Mark the memory as possibly in use on any stream, unless `with stream:` names the one."""
    if not is_entered(memory.stream):
        memory.exported = True
