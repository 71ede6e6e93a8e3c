"""Sharing device memory with other libraries, through `__cuda_array_interface__` and DLPack."""

from typing import Any

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, as_dtype, pointer_on
from apecore.devices import check_context, use_device
from apecore.errors import SharingError, UnsupportedTypeError
from apecore.native import cuda
from apecore.pool import Allocation
from apecore.streams import Event, Stream, as_stream, current_stream, default_stream, is_entered

DLPACK_CUDA = 2
_DLPACK_ON_GPU = (DLPACK_CUDA, 13)  # device memory, managed memory
_DLPACK_KINDS = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_NO_ORDERING = -1  # what a DLPack consumer passes for a stream if it will see to that itself


def as_device_array(array: Any) -> DeviceArray:
    """A view of another library's GPU array, which it keeps alive.

    Work on the view follows the work that the other library has queued so far.
    """
    if isinstance(array, DeviceArray):
        return array
    # DLPack is preferred: PyTorch's array interface doesn't say which stream has work pending.
    if _has_gpu_dlpack(array):
        return from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_interface(array)
    raise UnsupportedTypeError(f"a {type(array).__name__} is not on a GPU; to_device copies it")


def as_host_or_device_array(array: Any) -> np.ndarray | DeviceArray:
    if isinstance(array, np.ma.MaskedArray):
        raise UnsupportedTypeError("a GPU array has no mask; copy `.filled()` or `.data`")
    on_host = isinstance(array, np.ndarray | np.generic) or not (
        _has_gpu_dlpack(array) or hasattr(array, "__cuda_array_interface__")
    )
    return np.asarray(array) if on_host else as_device_array(array)


def from_dlpack(array: Any) -> DeviceArray:
    """A view of any GPU array that has `__dlpack__`."""
    if not _has_gpu_dlpack(array):
        raise SharingError(f"a {type(array).__name__} offers no GPU memory through DLPack")
    with use_device(int(array.__dlpack_device__()[1])):
        stream = current_stream()
        capsule = array.__dlpack__(stream=stream.handle)
    owner, pointer, _, (code, bits, lanes), shape, steps = cuda.dlpack_import(capsule)
    kind = next((kind for kind, known in _DLPACK_KINDS.items() if known == code), None)
    if kind is None or lanes != 1:
        raise SharingError(f"NumPy has no dtype for this {bits}-bit type (DLPack code {code})")
    dtype = np.dtype(f"{kind}{bits // 8}")
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    return _borrow(_BorrowedAllocation(pointer, stream, owner), shape, strides, dtype)


def array_interface(array: DeviceArray) -> dict[str, Any]:
    memory = array._memory
    if memory.stream._may_vanish:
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
    array: DeviceArray,
    stream: int | None,
    *,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    device, dtype = array.__dlpack_device__(), array.dtype
    if dl_device is not None and tuple(dl_device) != device:
        raise SharingError(f"{array} can't be exported to device {dl_device}; copy it there first")
    if dtype.kind not in _DLPACK_KINDS or any(s % dtype.itemsize for s in array.strides):
        raise SharingError(f"DLPack can't describe {array} with strides {array.strides}")
    if not array._memory.writable and not copy:
        raise SharingError("DLPack can't mark this array as read-only; pass copy=True")
    with use_device(array.device):
        if copy:
            array = array.__deepcopy__(None)
        if stream != _NO_ORDERING:
            pointer_on(array, as_stream(stream or 0))
    _note_export(array._memory)
    steps = tuple(stride // dtype.itemsize for stride in array.strides)
    kind = (_DLPACK_KINDS[dtype.kind], 8 * dtype.itemsize, 1)
    return cuda.dlpack_export(array, array.pointer, device, kind, array.shape, steps)


def _note_export(memory: Allocation) -> None:
    """A consumer may use any stream, unless `with stream:` has said which one is in use."""
    if not is_entered(memory.stream):
        memory.exported = True


class _BorrowedAllocation(Allocation):
    """Once ape lets go, the owner's allocator may hand this memory out on a stream of its own."""

    __slots__ = ("_used",)

    def __init__(self, pointer: int, stream: Stream, owner: object) -> None:
        super().__init__(pointer, stream, owner)
        self._used = False

    def use_on(self, stream: Stream) -> None:
        self._used = True
        super().use_on(stream)

    def __del__(self) -> None:
        if self._used:
            _keep_until_idle(self.owner, self.stream)


_WAITING: list[tuple[Event, object]] = []


def _keep_until_idle(owner: object, stream: Stream) -> None:
    try:
        with use_device(stream.device):
            if stream._may_vanish:
                cuda.device_synchronize()
            elif not cuda.stream_is_capturing(stream.handle):
                event = Event(timing=False).record(stream)
                _WAITING[:] = [
                    entry for entry in (*_WAITING, (event, owner)) if not entry[0].query()
                ]
    except Exception:  # at shutdown, or after an error that left nothing running
        return


def _has_gpu_dlpack(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_ON_GPU


def _from_interface(array: Any) -> DeviceArray:
    check_context()
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise SharingError("masked GPU arrays can't be shared")
    pointer, read_only = interface["data"]
    device = cuda.device_of_pointer(pointer) if pointer else cuda.get_device()
    if device is None:
        raise SharingError(f"this {type(array).__name__}'s memory is not on a GPU")
    with use_device(device):
        stream = current_stream()
        if interface.get("stream") is None:
            cuda.device_synchronize()  # PyCUDA names no stream even with work pending
        else:
            stream.wait(Event(timing=False).record(interface["stream"]))
    memory = _BorrowedAllocation(pointer, stream, array)
    memory.writable = not read_only
    structured = interface["typestr"][1] == "V" and "descr" in interface
    dtype = as_dtype(interface["descr"] if structured else interface["typestr"])
    return _borrow(memory, layout.as_shape(interface["shape"]), interface.get("strides"), dtype)


def _borrow(
    memory: Allocation, shape: layout.Ints, strides: layout.Ints | None, dtype: np.dtype
) -> DeviceArray:
    strides = tuple(map(int, strides)) if strides else layout.dense_strides(shape, dtype.itemsize)
    return DeviceArray(memory, memory.pointer, shape, strides, dtype)
