"""Timing each node again, after the nodes that come before it.

In a loop a node finds its code and data in the caches, and reads too quick: a small one by half.
Only each node's own clock readings are kept. Nodes that share a signature share theirs.
"""

import contextlib
import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

import apecore
from ape.cluster.cluster import Cluster
from ape.costs.records import Cost
from ape.graph.program import Program
from ape.graph.protocols import Data, GpuForm, Job, Runner
from ape.graph.record import GraphRecord
from ape.runtime.actions import Action
from ape.runtime.executor import Executor
from ape.runtime.parts import Part, parts_of
from ape.scheduling.lowering.steps import Launch, Replay
from apecore.api.execution import collector_paused
from apecore.api.timing import RULE, Stamps, sample_warnings

METHOD = "host clock, in sequence"
LONGEST_SECONDS = 1.0  # the nodes of a slower graph outlast any cache

_WARM_UP_SECONDS, _SAMPLING_SECONDS = 0.08, 0.3
_FEWEST_SWEEPS, _MOST_SWEEPS = 5, 1000
_LAUNCHES_BETWEEN_WAITS = 100  # a full queue would make the host wait for the GPU
_TRIMMED_SHARE = 0.1  # at each end; some GPUs' clocks are too coarse for a median

Times = Mapping[str, Sequence[float]]  # by node, then by sweep


class Readings(NamedTuple):
    on_host: Times  # of each node's step
    in_replay: Times  # on the GPU, for those that a CUDA graph holds


def readings(
    program: Program,
    graph: GraphRecord,
    cluster: Cluster,
    costs: Mapping[str, Cost],
    runner: Runner,
    min_samples: int,
) -> Iterator[Readings]:
    """In a worker. `costs` are those on the cluster's last machine, which takes all that it can."""
    *_, machine = cluster.machines
    placement = {node: cluster.home if cost.reason else machine for node, cost in costs.items()}
    cut = partial(parts_of, program, graph, cluster, placement, runner=runner)
    sweeps = max(min_samples, _FEWEST_SWEEPS)
    on_host = _on_host(cut()[0], program, sweeps, {n for n, cost in costs.items() if cost.waits})
    in_replay: Times = {}
    if working := {node for node, cost in costs.items() if cost.replayable and cost.seconds}:
        [part] = cut(replayable={node for node, cost in costs.items() if cost.replayable})
        with apecore.use_device(part.devices[machine]):
            in_replay = _in_replay(part, program, sweeps, working)
    yield Readings(on_host, in_replay)


def revised(cost: Cost, nodes: Sequence[str], readings: Readings, on_gpu: bool) -> Cost:
    """`nodes` are those that share the cost."""
    samples = _shared(nodes, readings.on_host)
    timing = apecore.Timing(samples=samples, host_seconds=0, method=METHOD)
    if on_gpu:
        replayed = sorted(_shared(nodes, readings.in_replay))
        trimmed = int(_TRIMMED_SHARE * len(replayed))
        kept = replayed[trimmed : len(replayed) - trimmed]
        return replace(
            cost,
            host_seconds=timing.seconds,
            looped_seconds=cost.host_seconds,
            replayed_seconds=max(statistics.fmean(kept), 0.0) if kept else None,
        )
    return replace(
        cost,
        seconds=timing.seconds,
        spread_seconds=timing.spread_seconds,
        samples=len(samples),
        method=METHOD,
        warnings=tuple(sample_warnings(samples, RULE)),
        looped_seconds=cost.seconds,
        age_seconds=None,
    )


def _shared(nodes: Sequence[str], times: Times) -> tuple[float, ...]:
    own = (times[node] for node in nodes if node in times)
    return tuple(map(statistics.fmean, zip(*own, strict=True)))


def _on_host(part: Part, program: Program, sweeps: int, waiting: Collection[str]) -> Times:
    """The nodes in `waiting` wait for the GPU, and mustn't be charged for earlier nodes' work."""
    times: dict[str, list[float]] = defaultdict(list)

    def watch(actions: Sequence[Action]) -> Iterator[Action]:
        for count, action in enumerate(actions, 1):
            node = action.step.node if isinstance(action.step, Launch) else None
            if node in waiting or not count % _LAUNCHES_BETWEEN_WAITS:
                for gpu in executor.gpus.values():
                    gpu.stream.synchronize()
            start = perf_counter()
            yield action
            seconds = perf_counter() - start
            if node:
                times[node].append(seconds)

    with contextlib.closing(Executor(part)) as executor:
        executor.keep(program.samples)
        fed = [program.samples[name] for name in part.fed]
        _repeat(partial(executor.call, fed, watch), times.clear, 1, sweeps)
    return dict(times)


def _in_replay(part: Part, program: Program, sweeps: int, working: Collection[str]) -> Times:
    """Each node goes between two stamps. One more pair, with nothing between, times a stamp."""
    replays = (step for step in part.routine.steps if isinstance(step, Replay))
    nodes = [each.node for step in replays for each in step.launches if each.node in working]
    if not nodes:
        return {}
    stamps, rows = Stamps(len(nodes) + 1), list[np.ndarray]()
    jobs = {node: _stamped(part.jobs[node], stamps, piece) for piece, node in enumerate(nodes)}
    jobs[nodes[-1]] = _stamped(jobs[nodes[-1]], stamps, len(nodes), around=False)
    with contextlib.closing(Executor(dataclasses.replace(part, jobs={**part.jobs, **jobs}))) as own:
        own.keep(program.samples)
        fed = [program.samples[name] for name in part.fed]

        def sweep() -> None:
            own.call(fed)
            if own.replayed_all:
                rows.append(stamps.seconds())

        _repeat(sweep, rows.clear, 2, sweeps)
    if not rows:
        return {}
    *pieces, empty = np.transpose(rows)
    nothing = float(np.mean(empty, where=empty <= np.quantile(empty, 1 - _TRIMMED_SHARE)))
    return {node: (own - nothing).tolist() for node, own in zip(nodes, pieces, strict=True)}


def _stamped(job: Job, stamps: Stamps, piece: int, around: bool = True) -> Job:
    """The job between the piece's two stamps, or before both."""
    form: GpuForm = job.gpu_form()

    def call(*args: Data) -> Sequence[Data]:
        if around:
            stamps.start(piece)
        results = form.call(*args)
        if not around:
            stamps.start(piece)
        stamps.stop(piece)
        return results

    return cast(Job, SimpleNamespace(gpu_form=lambda: dataclasses.replace(form, call=call)))


@collector_paused()
def _repeat(
    sweep: Callable[[], object], forget: Callable[[], None], unsteady: int, fewest: int
) -> None:
    """The first `unsteady` sweeps compile, load and capture."""
    for seconds, least in ((0.0, unsteady), (_WARM_UP_SECONDS, 0), (_SAMPLING_SECONDS, fewest)):
        forget()
        deadline, count = perf_counter() + seconds, 0
        while count < least or (perf_counter() < deadline and count < _MOST_SWEEPS):
            sweep()
            count += 1
