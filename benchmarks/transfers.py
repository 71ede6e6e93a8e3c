"""apecore's copies beside the bare CUDA calls.

python benchmarks/transfers.py
"""

import statistics
import time
from functools import partial

import numpy as np
from cuda.bindings import runtime
from scoreboard import Scoreboard

import apecore
from ape.units import format_bytes
from apecore.copying import NEVER_STAGED_BELOW_NBYTES
from apecore.timer.gpu_timer import timer_for

DIRECTIONS = {
    "to_device": runtime.cudaMemcpyKind.cudaMemcpyHostToDevice,
    "to_host": runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost,
}


def ends(direction, device, host):
    pointers = (device.pointer, host.ctypes.data)
    return (*(pointers if direction == "to_device" else pointers[::-1]), host.nbytes)


def ours(direction, device, host):
    return partial(device.copy_to_device if direction == "to_device" else device.copy_to_host, host)


def bare(direction, device, host):
    """cudaMemcpy may return before an upload has arrived, so the wait is part of the copy."""
    arguments = (*ends(direction, device, host), DIRECTIONS[direction], 0)
    return lambda: (runtime.cudaMemcpyAsync(*arguments), runtime.cudaStreamSynchronize(0))


def side_by_side(calls, rounds):
    """Taking turns gives each call the same conditions."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, samples in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) for samples in times]


def nvbandwidths_method(direction):
    """The rate of 16 copies of 512 MiB behind a gate, between two events."""
    host = apecore.pinned_array(512 << 20, np.uint8)
    host[:] = 1
    device = apecore.to_device(host)
    arguments = (*ends(direction, device, host), DIRECTIONS[direction], 0)

    def copies():
        for _ in range(16):
            runtime.cudaMemcpyAsync(*arguments)

    readings = [timer_for(0).gated(copies, apecore.current_stream()).seconds for _ in range(3)]
    return 16 * host.nbytes / statistics.median(readings)


def large_pinned(board):
    board.table("pinned, 512 MiB", "ape GB/s", "nvbandwidth's method GB/s", "ratio")
    for direction in DIRECTIONS:
        rate = (512 << 20) / apecore.measure_transfer(512 << 20, direction).seconds
        peer = nvbandwidths_method(direction)
        board.row(direction, f"{rate / 1e9:.1f}", f"{peer / 1e9:.1f}", f"{rate / peer:.3f}")
        board.check(f"pinned {direction} at 98% of nvbandwidth's method", rate >= 0.98 * peer)


def small_pinned(board):
    board.table("pinned, 8 B", "ape µs", "bare call µs")
    host = apecore.pinned_array(1)
    device = apecore.to_device(host)
    for direction in DIRECTIONS:
        own, peer = side_by_side([way(direction, device, host) for way in (ours, bare)], 3000)
        board.row(direction, f"{own * 1e6:.1f}", f"{peer * 1e6:.1f}")
        board.check(f"a small {direction} copy within 3 µs of the bare call", own - peer <= 3e-6)


def ordinary(board):
    board.table("ordinary memory", "size", "ape GB/s", "cudaMemcpy GB/s", "ratio")
    for direction in DIRECTIONS:
        for nbytes in (4 << 10, 256 << 10, 1 << 20, 2 << 20, 8 << 20, 64 << 20, 256 << 20, 1 << 30):
            # A shared array has the same alignment for both. But after ape's threads had moved it,
            # the bare call would have to fetch it from their cores' caches.
            host = np.ones(nbytes, np.uint8)
            other = host.copy() if nbytes >= NEVER_STAGED_BELOW_NBYTES else host
            device = apecore.to_device(host)
            calls = [ours(direction, device, host), bare(direction, device, other)]
            own, peer = side_by_side(calls, max(5, min(300, (1 << 30) // nbytes)))
            rates = (f"{nbytes / seconds / 1e9:.2f}" for seconds in (own, peer))
            board.row(direction, format_bytes(nbytes), *rates, f"{peer / own:.2f}")
            what = f"{format_bytes(nbytes)} {direction}"
            if nbytes >= 64 << 20:
                board.check(f"{what} 3 times as fast as cudaMemcpy", peer / own >= 3)
            else:
                board.check(f"{what} no slower than cudaMemcpy, but for 3 µs", own <= peer + 3e-6)


if __name__ == "__main__":
    board = Scoreboard()
    for part in (large_pinned, small_pinned, ordinary):
        part(board)
    board.finish()
