"""What the runtime's own steps cost, measured on steps that do next to nothing."""

import contextlib
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import cast

import numpy as np

import apecore
from ape.costs.records import Overheads
from ape.errors import WorkerError
from ape.frontends.arrays import NumpyData
from ape.graph.frontend import Frontend
from ape.graph.graph import Graph
from ape.runtime.crews import LocalCrew
from ape.runtime.function import Function
from ape.runtime.parts import Part
from ape.scheduling.steps import Routine
from ape.timings.campaign import Campaign
from ape.timings.turns import Step, Turn
from ape.workers.remote import JobLostError
from apecore.kernels.elementwise import converted
from apecore.shuttles import Download, Upload
from apecore.timer.graphs import CapturedCalls

_INPUTS = 16
_IN_A_ROW = 8
_KERNELS_IN_A_GRAPH = 65
_COPIED_NBYTES = 8 << 20
_ROUNDS = 300


def measure_overheads(campaign: Campaign, frontend: Frontend) -> dict[str, Overheads]:
    """By machine. One whose worker fails here has none, which a plan then says."""
    cluster, found = campaign.cluster, {}

    def work(name: str, step: Step) -> None:
        machine, worker = cluster.machines[name], campaign.workers.of(name)
        shelf = campaign.shelf(Overheads, name)
        try:
            if "" not in shelf.recalled:
                on_gpu = partial(_on_gpu, machine.device, frontend)
                found[name] = worker.call(on_gpu if machine.type == "gpu" else _on_cpu)
                shelf.keep("", found[name])
            else:
                found[name] = shelf.recalled[""]
        except JobLostError:
            raise
        except WorkerError:
            worker.renew()

    firsts = {name: cluster.group_of(name)[0] for name in cluster.machines}
    measured = dict.fromkeys(firsts.values())
    campaign.run(Turn(name, campaign.needs(name), partial(work, name)) for name in measured)
    return {name: found[first] for name, first in firsts.items() if first in found}


def _on_cpu() -> Overheads:
    none, many = _empty_call_seconds(0), _empty_call_seconds(_INPUTS)
    return Overheads(
        call_seconds=none,
        input_seconds=max(many - none, 0.0) / _INPUTS,
        seconds_per_byte=_host_seconds(np.ones(_COPIED_NBYTES, np.uint8).copy) / _COPIED_NBYTES,
    )


def _empty_call_seconds(count: int) -> float:
    names, frontend = tuple(map(str, range(count))), cast(Frontend, NumpyData())
    samples, labels = dict.fromkeys(names, np.zeros(1)), {name: name for name in names}
    graph = Graph(
        dag={}, inputs=names, outputs=(), samples=samples, labels=labels, frontend=frontend
    )
    fed = [graph.names[name] for name in names]
    routine = Routine([], frozenset())
    part = Part(
        host="", routine=routine, jobs={}, devices={}, frontend=frontend, runner="numpy", fed=fed
    )
    with contextlib.closing(LocalCrew(part, None)) as crew:
        function = Function(graph, crew, contextlib.ExitStack())
        return _host_seconds(partial(function.outputs, list(samples.values())))


def _on_gpu(device: int, frontend: Frontend) -> Overheads:
    with apecore.use_device(device), apecore.Stream() as stream:
        host = np.ones(2, np.float32)
        upload, download = Upload(stream), Download(stream)
        array = upload.start(host)
        kernel = partial(converted, array, "float64")
        alone = apecore.measure(kernel)
        short, long = (CapturedCalls(kernel, count, stream) for count in (1, _KERNELS_IN_A_GRAPH))
        up, down = partial(upload.start, host), partial(download.start, array)

        def queued(*calls: Callable[[], object]) -> float:
            """The GPU's time for these in turn, when the host is well ahead of it."""
            return _device_seconds(calls, stream)

        graph, uploading, downloading = queued(short.replay), queued(up), queued(down)
        each = (queued(long.replay) - graph) / (_KERNELS_IN_A_GRAPH - 1)
        trip = (up, short.replay, down, stream.synchronize, download.finish)
        _, replaying, _, _, collecting = _host_seconds_in_turn(trip)
        return Overheads(
            launch_seconds=alone.host_seconds,
            launch_gap_seconds=max(queued(kernel) - alone.seconds, 0.0),
            replay_gap_seconds=max(each - alone.seconds, 0.0),
            replay_seconds=max(graph - each, 0.0),
            replay_host_seconds=replaying,
            guard_seconds=_host_seconds(partial(NumpyData().digest, host)),
            upload_seconds=uploading,
            download_seconds=downloading,
            upload_switch_seconds=max(queued(up, short.replay) - graph - uploading, 0.0) / 2,
            download_switch_seconds=max(queued(down, short.replay) - graph - downloading, 0.0) / 2,
            collect_seconds=collecting,
            library_nbytes=frontend.gpu_library_nbytes,
        )


def _host_seconds(call: Callable[[], object]) -> float:
    return apecore.measure(call, device="cpu", max_seconds=0.03).seconds


def _host_seconds_in_turn(calls: Sequence[Callable[[], object]]) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, own in zip(calls, times, strict=True):
            start = perf_counter()
            call()
            own.append(perf_counter() - start)
    return list(map(statistics.median, times))


def _device_seconds(calls: Sequence[Callable[[], object]], stream: apecore.Stream) -> float:
    def repeated(count: int) -> float:
        def work() -> None:
            for call in [*calls] * count:
                call()

        # With a set-up, the timer launches the calls themselves, and doesn't capture them.
        return apecore.measure(work, stream=stream, setup=lambda: None, max_seconds=0.03).seconds

    return max(repeated(1 + _IN_A_ROW) - repeated(1), 0.0) / _IN_A_ROW
