"""cuBLAS and cuSOLVER, set up for the current stream."""

import threading
from typing import Any

import numpy as np

from apecore.arrays import DeviceArray, device_array
from apecore.errors import ArgumentError, CudaError, OutOfMemoryError
from apecore.libraries import library
from apecore.streams import Stream
from apecore.strided import pointer_on

PLAIN, TRANSPOSED = 0, 1  # cublasOperation_t
LOWER, UPPER = 0, 1  # cublasFillMode_t

_PREFIXES: dict[np.dtype, str] = {np.dtype("float32"): "s", np.dtype("float64"): "d"}
WORKSPACE_NBYTES = 32 << 20  # what cuBLAS's manual recommends for Hopper

# cuBLAS takes its scalars by address.
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in _PREFIXES}
ZERO = {dtype: pair.ctypes.data for dtype, pair in _ZERO_AND_ONE.items()}
ONE = {dtype: address + dtype.itemsize for dtype, address in ZERO.items()}


class Handle:
    """A library's handle, for one caller at a time. It keeps the default math mode: no TF32."""

    def __init__(self, name: str) -> None:
        self._name, self._bindings = name, library(name)
        self._handle = self._checked(self._bindings.create)
        self._stream: Stream | None = None
        # With no workspace of its own, cuBLAS would allocate inside every CUDA graph.
        self._workspace = device_array(WORKSPACE_NBYTES, "u1") if name == "cuBLAS" else None

    def call(self, routine: str, dtype: np.dtype, *args: int) -> Any:
        """`call("gemm", float32, ...)` calls sgemm."""
        return self._checked(
            getattr(self._bindings, _PREFIXES[dtype] + routine), self._handle, *args
        )

    def use_on(self, stream: Stream) -> None:
        if stream is not self._stream:
            self._checked(self._bindings.set_stream, self._handle, stream.handle)
            if self._workspace is not None:  # cublasSetStream resets the workspace
                address = pointer_on(self._workspace, stream)
                self._checked(self._bindings.set_workspace, self._handle, address, WORKSPACE_NBYTES)
            self._stream = stream

    def _checked(self, function: Any, *args: int) -> Any:
        try:
            return function(*args)
        except OverflowError:
            raise ArgumentError(f"an axis is too long for {self._name}'s 32-bit sizes") from None
        except Exception as error:
            kind = OutOfMemoryError if "ALLOC_FAILED" in str(error) else CudaError
            raise kind(f"{self._name}'s {function.__name__} failed: {error}") from None


# By library and owner: a stream, or a GPU and a thread. A `threading.local` would be emptied after
# each call that a thread of another language makes into Python, as nutpie's do.
_HANDLES: dict[tuple[str, Stream | tuple[int, int]], Handle] = {}
_OWNING_STREAMS: set[Stream] = set()


def give_own_handles(stream: Stream) -> None:
    """Keep the stream for good, with handles that no other stream uses.

    A CUDA graph goes on using the workspace of the handle that it was captured with. Two graphs
    that share one would overwrite each other's data if they ran at once.
    """
    _OWNING_STREAMS.add(stream)


def handle(name: str, stream: Stream) -> Handle:
    """The stream's or else this thread's handle to "cuBLAS" or "cuSOLVER", set to use `stream`."""
    key = name, stream if stream in _OWNING_STREAMS else (stream.device, threading.get_ident())
    if key not in _HANDLES:
        _HANDLES[key] = Handle(name)
    _HANDLES[key].use_on(stream)
    return _HANDLES[key]


def common_dtype(*arrays: DeviceArray) -> np.dtype:
    dtype = arrays[0].dtype
    if dtype not in _PREFIXES or any(array.dtype != dtype for array in arrays):
        given = " and ".join(str(array.dtype) for array in arrays)
        raise ArgumentError(f"the arrays must be all float32 or all float64, not {given}")
    return dtype


def column_major(matrix: DeviceArray) -> tuple[int, int] | None:
    """The operation and leading dimension under which cuBLAS reads the last two axes in place."""
    rows, columns = matrix.shape[-2:]
    down, across = (stride / matrix.dtype.itemsize for stride in matrix.strides[-2:])
    for operation, (length, step), (count, leading) in (
        (PLAIN, (rows, down), (columns, across)),
        (TRANSPOSED, (columns, across), (rows, down)),
    ):
        if (length == 1 or step == 1) and (
            count == 1 or (leading >= length and leading.is_integer())
        ):
            return operation, max(length if count == 1 else int(leading), 1)
    return None
