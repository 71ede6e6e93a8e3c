"""What the runtime's GPU steps cost, measured on steps that do next to nothing, in a worker."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import cast

import numpy as np

import apecore
from ape.costs.records import Overheads
from ape.frontends.arrays import NumpyData
from ape.graph.frontend import Frontend, GpuForm, Job
from ape.runtime.actions import Action
from ape.runtime.executor import Executor
from ape.runtime.parts import Part
from ape.scheduling.steps import Collect, Copy, Launch, Replay, Routine, Slot, Step
from ape.timings.shuttle_times import point_for
from apecore.kernels.elementwise import converted
from apecore.shuttles import Download, Upload
from apecore.timer.graphs import CapturedCalls

_IN_A_ROW = 8
_KERNELS_IN_A_GRAPH = 65
_TRIPS = 200
_COOLED_TRIPS = 17
_COOLING_NBYTES = (0, 1 << 17, 1 << 19, 1 << 21, 1 << 23, 1 << 24)
_UPLOADED_NBYTES = 1 << 20
_TINY = np.ones(2, np.float32)


def gpu_overheads(device: int, library_nbytes: int) -> Overheads:
    with apecore.use_device(device), contextlib.closing(_round_trip(device)) as trip:
        guard = apecore.measure(partial(NumpyData().digest, _TINY), device="cpu").seconds
        _, outside, *warm = _host_times(trip, lambda: None, _TRIPS)
        chill = [(0.0, 0.0)]
        for nbytes in _COOLING_NBYTES:
            cooling, _, *cold = _host_times(trip, _other_work(nbytes), _COOLED_TRIPS)
            extra = statistics.fmean(cold) - statistics.fmean(warm)
            if cooling > chill[-1][0]:
                chill.append((cooling, max(extra, chill[-1][1])))
        return Overheads(
            call_seconds=outside,
            replay_host_seconds=max(warm[1] - guard, 0.0),
            guard_seconds=guard,
            collect_seconds=warm[3],
            chill=tuple(chill),
            chill_per_byte=_chill_per_byte(device, chill[-1][1]),
            library_nbytes=library_nbytes,
            **_device_times(),
        )


def _chill_per_byte(device: int, fixed_seconds: float) -> float:
    """Beside the link's own figure, for which several values take turns."""
    data, coolest = np.ones(_UPLOADED_NBYTES // 4, np.float32), _other_work(_COOLING_NBYTES[-1])
    with contextlib.closing(_round_trip(device, bulky=True)) as trip:
        cold = _host_times(trip, coolest, _COOLED_TRIPS, data)[2]
    usual = point_for(device, True, data.nbytes).host_seconds or 0.0
    return max(cold - usual - fixed_seconds, 0.0) / data.nbytes


def _round_trip(device: int, bulky: bool = False) -> Executor:
    """An upload, a replay of one kernel, a download, and its collection."""
    x, x_there, y_there, y = Slot("x", ""), Slot("x", "gpu"), Slot("y", "gpu"), Slot("y", "")
    replay = Replay("gpu", (Launch("y", "gpu", (x_there,), (y_there,)),), (x_there,), (y_there,))
    steps: list[Step] = [
        Copy(x, x_there, bulky),
        replay,
        Copy(y_there, y, bulky),
        Collect(y_there, y),
    ]
    job = SimpleNamespace(gpu_form=lambda: GpuForm(lambda array: [_kernel(array)]))
    part = Part(
        host="",
        routine=Routine(steps, frozenset()),
        jobs={"y": cast(Job, job)},
        devices={"gpu": device},
        frontend=cast(Frontend, NumpyData()),
        runner="numpy",
        fed=["x"],
        results=["y"],
    )
    return Executor(part)


def _kernel(array: apecore.DeviceArray) -> object:
    return converted(array, "float64")


def _host_times(
    trip: Executor, before: Callable[[], object], count: int, data: np.ndarray = _TINY
) -> list[float]:
    """The median times of `before`, of a call apart from its steps, and of each step."""
    rows: list[list[float]] = []

    def watch(actions: Sequence[Action]) -> Iterator[Action]:
        entered = perf_counter()
        for action in actions:
            if isinstance(action.step, Collect):
                apecore.synchronize()
            start = perf_counter()
            yield action
            rows[-1].append(perf_counter() - start)
        rows[-1][1] = entered - perf_counter()

    for _ in range(count):
        start = perf_counter()
        before()
        rows.append([(begun := perf_counter()) - start, 0.0])
        trip.call([data], watch)
        rows[-1][1] += perf_counter() - begun
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def _other_work(nbytes: int) -> Callable[[], object]:
    """Like a few nodes on the CPU: many different calls, and a pass over some memory."""
    small, large = np.eye(3), np.ones(nbytes // 8)

    def work() -> object:
        with np.errstate(all="ignore"):
            mixed = np.where(small > 0, np.exp(small), np.broadcast_to(small[0], (3, 3)))
            return mixed.T.reshape(-1)[[0, 4]].sum(), np.log1p(mixed).max(0), (large + 1) * large

    return work


def _device_times() -> dict[str, float]:
    with apecore.Stream() as stream:
        upload, download = Upload(stream), Download(stream)
        array = upload.start(_TINY)
        kernel, up, down = (
            partial(_kernel, array),
            partial(upload.start, _TINY),
            partial(download.start, array),
        )
        alone = apecore.measure(kernel, stream=stream)
        short, long = (CapturedCalls(kernel, count, stream) for count in (1, _KERNELS_IN_A_GRAPH))
        queued = partial(_queued_seconds, stream)
        graph, uploading, downloading = queued(short.replay), queued(up), queued(down)
        each = (queued(long.replay) - graph) / (_KERNELS_IN_A_GRAPH - 1)
        times = {
            "launch_seconds": alone.host_seconds,
            "launch_gap_seconds": queued(kernel) - alone.seconds,
            "replay_gap_seconds": each - alone.seconds,
            "replay_seconds": graph - each,
            "upload_seconds": uploading,
            "download_seconds": downloading,
            "upload_switch_seconds": (queued(up, short.replay) - graph - uploading) / 2,
            "download_switch_seconds": (queued(down, short.replay) - graph - downloading) / 2,
        }
    return {name: max(seconds, 0.0) for name, seconds in times.items()}


def _queued_seconds(stream: apecore.Stream, *calls: Callable[[], object]) -> float:
    """The GPU's time for these in turn, when the host is well ahead of it."""

    def repeated(count: int) -> float:
        def work() -> None:
            for call in calls * count:
                call()

        # With a set-up, the timer launches the calls themselves, and doesn't capture them.
        return apecore.measure(work, stream=stream, setup=lambda: None, max_seconds=0.03).seconds

    return max(repeated(1 + _IN_A_ROW) - repeated(1), 0.0) / _IN_A_ROW
