"""Timing a graph's nodes on made-up data on each machine. GPUs go first."""

from collections.abc import Callable
from functools import cache, partial

from ape.graph.graph import Graph
from ape.timings.made_up.assumptions import assuming_nodes
from ape.timings.made_up.cpu_limits import CpuLimits
from ape.timings.made_up.measuring import MadeUpTimes, outline_key
from ape.timings.made_up.outline import Outline
from ape.timings.made_up.sequence import time_in_sequence
from ape.timings.nodes.node_worker import Begun
from ape.timings.profile_builder import ProfileBuilder
from ape.timings.selection import Selection
from ape.timings.session import ProfilingSession
from ape.timings.stages import Stage, StageProgress

_CALLS_IN_A_TIMEOUT = 10  # timing a slow node takes about six calls
# For a CPU that wasn't asked for by name, when a GPU has the answer.
_BESIDE_GPU_CALL_SECONDS, _BESIDE_GPU_SECONDS = 0.2, 4.0


def _nothing() -> None:
    pass


def measure_on_made_up_data(
    session: ProfilingSession,
    graph: Graph,
    outline: Outline,
    selection: Selection,
    min_samples: int,
    *,
    meanwhile: Callable[[], object] = _nothing,
    only_replayed: bool = False,
) -> ProfileBuilder:
    """With `only_replayed`, the nodes' launches aren't timed in sequence.

    `meanwhile` is called at most once, while a lone GPU's worker times single nodes or, with
    `only_replayed`, replays them. It must raise no error that a worker might.
    """
    assuming = [node for nodes in assuming_nodes(outline).values() for node in nodes]
    builder, key = ProfileBuilder(graph, assuming), outline_key(outline)
    position = {node.name: index for index, node in enumerate(outline.program.nodes)}

    def measure(name: str, limits: CpuLimits | None, report: StageProgress) -> None:
        times = MadeUpTimes(session, outline, key, name)
        once = cache(meanwhile) if selection.gpus == [name] else _nothing
        beside_nodes, beside_sequence = (_nothing, once) if only_replayed else (once, _nothing)
        for event in times.events(min_samples, limits):
            builder.add(name, event)
            if isinstance(event, Begun):
                report(event.node, position[event.node], len(position))
                beside_nodes()
        if limits is None or limits.required is None:  # a GPU, or a CPU that was asked for
            arguments = session, outline, times.results, name, builder, only_replayed
            for timed in time_in_sequence(*arguments, beside_sequence):
                builder.add(name, timed)
        report("", len(position), len(position))

    def stage(name: str, limits: CpuLimits | None = None) -> Stage:
        return Stage(name, session.needs(name), partial(measure, name, limits))

    session.run(map(stage, selection.gpus))
    cpus = {
        cpu: _limits(session, selection, builder, cpu)
        for cpu in (*selection.cpus, *selection.hosts)
    }
    session.run(
        stage(cpu, limits)
        for cpu, limits in cpus.items()
        if cpu in selection.cpus or limits.required
    )
    return builder


def _limits(
    session: ProfilingSession, selection: Selection, builder: ProfileBuilder, cpu: str
) -> CpuLimits:
    longest = session.workers.of(cpu).timeout_seconds / _CALLS_IN_A_TIMEOUT
    required = builder.untimed_on(selection.gpus_of(cpu))
    if cpu in selection.hosts:
        return CpuLimits(longest_seconds=longest, required=required)
    if selection.is_given or not selection.gpus:
        return CpuLimits(longest_seconds=longest)
    return CpuLimits(
        longest_seconds=longest,
        required=required,
        optional_seconds=_BESIDE_GPU_CALL_SECONDS,
        budget_seconds=_BESIDE_GPU_SECONDS,
    )
