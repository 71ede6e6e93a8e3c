"""A GPU made of host memory, on which everything happens at once.

It checks indexing, layouts and library calls where there is no GPU. It has no clock, so it can
time nothing.
"""

import contextlib
import ctypes
import gc
import itertools
from unittest import mock

import numpy as np

from apecore import devices
from apecore.errors import CudaError, OutOfMemoryError
from apecore.jit import compiler
from apecore.linalg import handles
from apecore.native import cuda
from tests.stand_in import kernels, linalg

CAPACITY = 1 << 30
blocks = {}
captures, destroyed = {}, set()
state = {"device": 0, "capture": None, "replays": 0}
numbers = itertools.count(16)


def allocate(nbytes):
    if nbytes > CAPACITY:
        raise OutOfMemoryError("out of memory")
    block = np.full(nbytes + 256, 0xFF, np.uint8)  # NaN, so that unwritten elements show
    pointer = block.ctypes.data + -block.ctypes.data % 256
    blocks[pointer] = block
    return pointer


def nothing(*_):
    return None


def queued(work):
    """Wrap a function so that, during a capture, its calls are recorded and not run."""

    def queue(*args):
        if state["capture"] is None:
            return work(*args)
        return state["capture"].append((work, args))

    return queue


def wait(*_):
    if state["capture"] is not None:
        raise CudaError("operation not permitted when stream is capturing")


def copy(to, source, nbytes, stream, waits):
    if waits:
        wait()
    queued(ctypes.memmove)(to, source, nbytes)


def capture_end(_):
    handle, captured, state["capture"] = next(numbers), state["capture"], None
    captures[handle] = captured
    return handle


def event_record(_, stream):
    if stream in destroyed:
        raise CudaError("invalid resource handle")


def graph_launch(graph, _):
    state["replays"] += 1
    for work, args in captures[graph]:
        work(*args)


FUNCTIONS = {
    "device_count": lambda: 2,
    "get_device": lambda: state["device"],
    "set_device": lambda device: state.update(device=device),
    "device_properties": lambda i: ("stand-in", bytes([i] * 16), (0, 0), 2, 1 << 20, CAPACITY),
    "memory_info": lambda: (CAPACITY, CAPACITY),
    "address_of": lambda array: array.ctypes.data,
    "device_allocate": allocate,
    "host_allocate": allocate,
    "copy": copy,
    "staged_copy": lambda to, source, nbytes, *_: ctypes.memmove(to, source, nbytes),
    "stream_out": ctypes.memmove,
    "fill_zero": queued(lambda pointer, nbytes, _: ctypes.memset(pointer, 0, nbytes)),
    "stream_create": lambda _: next(numbers),
    "event_create": lambda _: next(numbers),
    "event_is_done": lambda _: True,
    "load_kernel": kernels.load_kernel,
    "launch": queued(kernels.launch),
    "launch_stamp": queued(lambda address, _: ctypes.memset(address, 0, 8)),
    "capture_begin": lambda _: state.update(capture=[]),
    "capture_end": capture_end,
    "stream_is_capturing": lambda _: state["capture"] is not None,
    "graph_instantiate": lambda capture: capture if captures[capture] else 0,
    "graph_launch": graph_launch,
    "event_record": event_record,
    "stream_destroy": destroyed.add,
    **dict.fromkeys(
        ["device_synchronize", "stream_synchronize", "event_synchronize", "stream_wait"], wait
    ),
    **dict.fromkeys(["device_free", "host_free"], blocks.pop),
    **dict.fromkeys(["context_is_foreign", "device_of_pointer"], nothing),
    **dict.fromkeys(["event_destroy", "capture_destroy", "graph_destroy"], nothing),
    **dict.fromkeys(["host_register", "host_unregister"], nothing),
}


def checked_source(source, capability, compile_for_gpu=compiler.cubin):
    """Every kernel that runs here must compile for a real GPU too."""
    compile_for_gpu(source, (9, 0))
    return source


@contextlib.contextmanager
def installed():
    with (
        mock.patch.multiple(cuda, **FUNCTIONS),
        mock.patch.object(compiler, "cubin", checked_source),
        mock.patch.object(handles, "library", lambda _: linalg.Bindings(queued)),
    ):
        try:
            yield
        finally:
            gc.collect(0)
            devices.describe_device.cache_clear()
