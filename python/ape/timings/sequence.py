"""Timing each node's host work again, after the nodes that come before it.

In a loop a node finds its code and data in the caches, and reads too quick: a small one by half.
Only each node's own clock readings are kept. Nodes that share a signature share theirs.
"""

import gc
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter

from msgspec.structs import replace

import apecore
from ape.cluster.cluster import Cluster
from ape.costs.records import Cost, GraphRecord
from ape.graph.frontend import Runner
from ape.graph.program import Program
from ape.runtime.actions import Action
from ape.runtime.executor import Executor
from ape.runtime.parts import parts_of
from ape.scheduling.steps import Launch
from apecore.timer.cpu import RULE
from apecore.timer.stopping import doubts

METHOD = "host clock, in sequence"
LONGEST_SECONDS = 1.0  # the nodes of a slower graph outlast any cache

_WARM_UP_SECONDS, _SAMPLING_SECONDS = 0.05, 0.3
_MOST_SWEEPS = 500
_LAUNCHES_BETWEEN_WAITS = 100  # a full queue would make the host wait for the GPU

Readings = dict[str, list[float]]


def readings(
    program: Program,
    graph: GraphRecord,
    cluster: Cluster,
    placement: Mapping[str, str],
    runner: Runner,
    min_samples: int,
) -> Iterator[Readings]:
    """In a worker: what each node's step took, by node."""
    [part] = parts_of(program, graph, cluster, placement, runner=runner)
    executor, fed = Executor(part), [program.samples[name] for name in part.fed]
    times: Readings = defaultdict(list)

    def watch(actions: Sequence[Action]) -> Iterator[Action]:
        for count, action in enumerate(actions, 1):
            start = perf_counter()
            yield action
            seconds = perf_counter() - start
            if isinstance(action.step, Launch):
                times[action.step.node].append(seconds)
            if not count % _LAUNCHES_BETWEEN_WAITS:
                for gpu in executor.gpus.values():
                    gpu.stream.synchronize()

    gc.disable()
    try:
        executor.keep(program.samples)
        executor.call(fed)
        for seconds, fewest in ((_WARM_UP_SECONDS, 0), (_SAMPLING_SECONDS, min_samples)):
            times.clear()
            deadline, sweeps = perf_counter() + seconds, 0
            while sweeps < fewest or (perf_counter() < deadline and sweeps < _MOST_SWEEPS):
                executor.call(fed, watch)
                sweeps += 1
    finally:
        gc.enable()
        executor.close()
    yield times


def revised(cost: Cost, own: Sequence[Sequence[float]], on_gpu: bool) -> Cost:
    """`own` has the readings of each node that shares this cost."""
    samples = tuple(map(statistics.fmean, zip(*own, strict=True)))
    timing = apecore.Timing(samples=samples, host_seconds=0, method=METHOD)
    if on_gpu:
        return replace(cost, host_seconds=timing.seconds, looped_seconds=cost.host_seconds)
    return Cost(
        seconds=timing.seconds,
        spread_seconds=timing.spread_seconds,
        samples=len(samples),
        method=METHOD,
        warnings=tuple(doubts(samples, RULE)),
        looped_seconds=cost.seconds,
    )
