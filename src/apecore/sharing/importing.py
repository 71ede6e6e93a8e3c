"""Viewing another library's GPU array, through DLPack or `__cuda_array_interface__`."""

from typing import Any

import numpy as np

from apecore import layout
from apecore.devices import check_context, use_device
from apecore.errors import SharingError
from apecore.layout import as_dtype
from apecore.native import cuda
from apecore.pool import Allocation
from apecore.sharing import dlpack
from apecore.streams import Event, Stream, current_stream
from apecore.strided import ArrayT


def from_dlpack(array_type: type[ArrayT], array: Any) -> ArrayT:
    if not dlpack.is_on_gpu(array):
        raise SharingError(f"a {type(array).__name__} offers no GPU memory through DLPack")
    with use_device(int(array.__dlpack_device__()[1])):
        stream = current_stream()
        capsule = array.__dlpack__(stream=stream.handle)
    owner, pointer, _, (code, bits, lanes), shape, steps = cuda.dlpack_import(capsule)
    kind = next((kind for kind, known in dlpack.TYPE_CODES.items() if known == code), None)
    if kind is None or lanes != 1:
        raise SharingError(f"NumPy has no dtype for this {bits}-bit type (DLPack code {code})")
    dtype = np.dtype(f"{kind}{bits // 8}")
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    return _view_of(array_type, _BorrowedAllocation(pointer, stream, owner), shape, strides, dtype)


def from_array_interface(array_type: type[ArrayT], array: Any) -> ArrayT:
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
    return _view_of(
        array_type, memory, layout.as_shape(interface["shape"]), interface.get("strides"), dtype
    )


def _view_of(
    array_type: type[ArrayT],
    memory: Allocation,
    shape: layout.Ints,
    strides: layout.Ints | None,
    dtype: np.dtype,
) -> ArrayT:
    strides = tuple(map(int, strides)) if strides else layout.dense_strides(shape, dtype.itemsize)
    return array_type(memory, memory.pointer, shape, strides, dtype)


class _BorrowedAllocation(Allocation):
    """Another library's memory, whose owner is kept alive until ape's work on it has finished.

    Otherwise that library's allocator could reuse the memory at once, on a stream of its own.
    """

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
            if stream._is_foreign:
                cuda.device_synchronize()
            elif not cuda.stream_is_capturing(stream.handle):
                event = Event(timing=False).record(stream)
                _WAITING[:] = [
                    entry for entry in (*_WAITING, (event, owner)) if not entry[0].query()
                ]
    except Exception:  # at shutdown, or after an error that left nothing running
        return
