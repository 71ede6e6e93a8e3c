"""A call's time from its nodes' times: the host launches, and the GPU follows behind."""

from collections.abc import Sequence
from itertools import accumulate

from ape.costs import uncertainty
from ape.costs.estimating.node_times import NodeTime
from ape.costs.overheads import Overheads


def eager_clock(times: Sequence[NodeTime], overheads: Overheads, deviation: int = 0) -> list[float]:
    """When the work of each node and those before it is done, from an idle start.

    A `deviation` of -1 or 1 makes every time as short, or as long, as its error allows.
    """
    host = gpu = 0.0
    clock = []
    for time in times:
        launch = _deviated(time.host_seconds, time.host_error, deviation)
        kernels = _deviated(time.gpu_seconds, time.gpu_error, deviation)
        if time.after_wait:
            host = max(host, gpu)
        if time.waits:
            host = gpu = max(host + launch, gpu) + kernels
        else:
            if kernels:  # a node of many kernels starts after its first launch
                first = min(launch, overheads.launch_seconds or launch)
                gpu = max(gpu, host + first) + kernels
            host += launch
        clock.append(max(host, gpu))
    return clock


def replay_clock(
    times: Sequence[NodeTime], overheads: Overheads, deviation: int = 0
) -> list[float]:
    """The same for one CUDA graph, which the host launches once."""
    start = _deviated(overheads.replay_host_seconds, uncertainty.OUT_OF_CONTEXT, deviation)
    start += _deviated(overheads.replay_seconds, uncertainty.ON_GPU, deviation)
    kernels = (_deviated(time.gpu_seconds, time.gpu_error, deviation) for time in times)
    return list(accumulate(kernels, initial=start))[1:]


def _deviated(seconds: float, error: float, deviation: int) -> float:
    return seconds * (1 + error) ** deviation
