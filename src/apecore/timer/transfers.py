"""`apecore.measure_transfer`: timing one copy to completion, and checking what arrived."""

import dataclasses
import operator
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from apecore import copying
from apecore.arrays import DeviceArray, IpcHandle
from apecore.devices import device_count, synchronize, use_device
from apecore.errors import ArgumentError, CudaError, check_choice
from apecore.kernels.creation import zeros
from apecore.native import cuda
from apecore.pinning import pinned_array
from apecore.streams import Stream, current_stream
from apecore.strided import pointer_on
from apecore.timer.measuring import measure
from apecore.timer.timing import Timing
from apecore.transfers import to_device

HOST_DIRECTIONS = ("to_device", "to_host")
MEMORIES = ("pinned", "pageable", "staged", "kernel", "auto")

_MAX_SECONDS = 0.1
_IPC_TIMEOUT_SECONDS = 120
_PEER_ACCESS_ALREADY_ENABLED = 704


def measure_transfer(
    nbytes: int, direction: str, memory: str = "pinned", *, peer: int | None = None
) -> Timing:
    """The time from asking for a copy of `nbytes` until the host knows that it has finished.

    `direction` is "to_device" or "to_host", where `memory` picks the method: "pinned", "pageable"
    (the driver's own copy), "staged", "kernel" (pinned memory, by a kernel), or "auto" (what
    `to_device` and `copy_to_host` do with an ordinary array, allocation included). Or it is
    "both" (pinned, `nbytes` each way at once), "on_device", "ipc" (out of another process's
    memory), or "peer" (to GPU `peer`). It raises if the bytes that arrive are wrong.
    """
    check_choice("direction", direction, (*HOST_DIRECTIONS, "both", "on_device", "ipc", "peer"))
    check_choice("memory", memory, MEMORIES if direction in HOST_DIRECTIONS else ("pinned",))
    if not (isinstance(nbytes, int | np.integer) or float(nbytes).is_integer()) or nbytes < 1:
        raise ArgumentError(f"a transfer takes a whole number of bytes, 1 or more, not {nbytes}")
    pattern = byte_pattern(int(nbytes))
    match direction:
        case "to_device" | "to_host" if memory == "auto":
            timing, arrived = _automatic(pattern, direction == "to_device")
        case "to_device" | "to_host":
            timing, arrived = _one_way(pattern, direction == "to_device", memory)
        case "both":
            timing, arrived = _both_ways(pattern)
        case "ipc":
            timing, arrived = _from_another_process(pattern)
        case "peer":
            timing, arrived = _between(to_device(pattern), _peer_of_current_device(peer))
        case _:
            timing, arrived = _between(to_device(pattern), cuda.get_device())
    if not all(np.array_equal(data, pattern) for data in arrived):
        raise CudaError(f"a {direction} copy of {nbytes:,} bytes ({memory}) delivered wrong data")
    return dataclasses.replace(timing, method="host clock, to completion")


Outcome = tuple[Timing, list[np.ndarray]]  # a copy's time, and the data that arrived


def _automatic(pattern: np.ndarray, is_upload: bool) -> Outcome:
    if is_upload:
        return _time(partial(to_device, pattern)), [to_device(pattern).copy_to_host()]
    source = to_device(pattern)
    return _time(source.copy_to_host), [source.copy_to_host()]


def _one_way(pattern: np.ndarray, is_upload: bool, memory: str) -> Outcome:
    stream = current_stream()
    is_pinned = memory in ("pinned", "kernel")
    host = pinned_array(pattern.size, np.uint8) if is_pinned else np.empty_like(pattern)
    host[:] = pattern if is_upload else 0
    device = _zeros(pattern.size) if is_upload else to_device(pattern)
    ends = (pointer_on(device, stream), host.ctypes.data)[:: 1 if is_upload else -1]
    to, origin = ends

    def by_kernel() -> None:
        cuda.launch_copy(to, origin, host.size, stream.handle)
        cuda.stream_synchronize(stream.handle)

    copies: dict[str, Callable[[], object]] = {
        "kernel": by_kernel,
        "staged": partial(copying.staged, to, origin, host.size, is_upload, stream),
    }
    timing = _time(
        copies.get(memory, partial(cuda.copy, to, origin, host.size, stream.handle, True))
    )
    return timing, [device.copy_to_host() if is_upload else host]


def _both_ways(pattern: np.ndarray) -> Outcome:
    up, down = Stream(blocking=False), Stream(blocking=False)
    outgoing, incoming = pinned_array(pattern.size, np.uint8), pinned_array(pattern.size, np.uint8)
    outgoing[:], incoming[:] = pattern, 0
    target, source = _zeros(pattern.size), to_device(pattern)

    def exchange() -> None:
        target.copy_to_device(outgoing, up)
        source.copy_to_host(incoming, down)
        up.synchronize()
        down.synchronize()

    return _time(exchange), [incoming, target.copy_to_host()]


def _between(source: DeviceArray, device: int) -> Outcome:
    with use_device(device):
        target = _zeros(source.size)
    stream = current_stream()
    copy = partial(cuda.copy, target.pointer, source.pointer, source.nbytes, stream.handle, True)
    return _time(copy), [target.copy_to_host()]


def _peer_of_current_device(peer: int | None) -> int:
    device = cuda.get_device()
    if peer is None or peer == device or not 0 <= operator.index(peer) < device_count():
        raise ArgumentError(f"`peer` must be the number of a GPU other than {device}, not {peer}")
    try:
        if cuda.can_access_peer(device, peer):
            cuda.enable_peer_access(peer)
    except CudaError as error:
        if error.status != _PEER_ACCESS_ALREADY_ENABLED:
            raise
    return peer


def _from_another_process(pattern: np.ndarray) -> Outcome:
    source, target = to_device(pattern), _zeros(pattern.size)
    request = pickle.dumps(
        (sys.path, pickle.dumps((source.get_ipc_handle(), target.get_ipc_handle())))
    )
    script = (
        "import pickle, sys; sys.path[:], handles = pickle.load(sys.stdin.buffer);"
        f"import {__name__} as module;"
        "pickle.dump(module.read_shared(*pickle.loads(handles)), sys.stdout.buffer)"
    )
    reader = subprocess.run(
        [sys.executable, "-c", script],
        input=request,
        capture_output=True,
        timeout=_IPC_TIMEOUT_SECONDS,
    )
    if reader.returncode:
        cause = reader.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CudaError(f"the process that opens the IPC handle failed: {cause}")
    return pickle.loads(reader.stdout), [target.copy_to_host()]


def read_shared(source: IpcHandle, reply: IpcHandle) -> Timing:
    """In the other process: copy `source` into its own memory, and put what arrived in `reply`."""
    shared = source.open()
    with use_device(shared.device), reply as out:
        timing, [arrived] = _between(shared, shared.device)
        out.copy_to_device(arrived)
    return timing


def _time(copy: Callable[[], object]) -> Timing:
    synchronize()
    return measure(copy, device="cpu", min_samples=5, max_seconds=_MAX_SECONDS)


def _zeros(nbytes: int) -> DeviceArray:
    array = zeros((nbytes,), np.dtype(np.uint8))
    synchronize()
    return array


def byte_pattern(nbytes: int) -> np.ndarray:
    """Bytes to check a copy with: no 8-byte word is zero or repeated, so a wrong chunk shows."""
    words = np.arange(1, nbytes // 8 + 2, dtype=np.uint64)
    words *= np.uint64(0x9E3779B97F4A7C15)
    return words.view(np.uint8)[:nbytes]
