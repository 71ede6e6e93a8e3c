"""Timing nodes again in the graph's order, each on made-up arguments.

In a loop a launch reads up to half too quick, as does a CPU's node whose weight stays cached. And
a card slows under sustained load. So a stretch of the graph runs with the host's clock around each
node. A GPU then replays it as a CUDA graph, with its own clock read between them. No total is kept.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

import apecore
from ape.costs.records import Cost, Pace
from ape.costs.uncached_weights import NEVER_CACHED_NBYTES
from ape.errors import InputError, NoGpuFormError, TooLargeError
from ape.graph.fingerprint import GraphKey, digest
from ape.graph.op_key import OpKey
from ape.graph.protocols import Runner
from ape.timings.contention import Checked, ContentionGuard
from ape.timings.context.sequence import METHOD
from ape.timings.made_up.node_worker import CallResult
from ape.timings.made_up.outline import Outline
from ape.timings.made_up.replays import ReadyNode, replayed_seconds
from ape.timings.made_up.stretch import ready_nodes, stretch_of
from ape.timings.nodes.node_worker import Timed
from ape.timings.profile_builder import ProfileBuilder
from ape.timings.session import ProfilingSession
from apecore.api.execution import collector_paused
from apecore.api.timing import Rule, collect, in_paces, logged_paces

_SWEEPS = Rule.fixed(40, max_seconds=0.25, min_samples=3)
_STEPS_BETWEEN_WAITS = 100  # a full queue would make the host wait for the GPU


class _Readings(NamedTuple):
    host_paces: dict[str, float]  # by signature, in multiples of the host's pace
    replayed_seconds: dict[str, float]
    pace: Pace
    cpu_seconds: dict[str, float]


def time_in_sequence(
    session: ProfilingSession,
    outline: Outline,
    results: Mapping[str, CallResult],
    machine: str,
    builder: ProfileBuilder,
    only_replayed: bool,
    meanwhile: Callable[[], object],
) -> Iterator[Timed]:
    """Revised costs on one machine. If there are none, the times from the loops stand.

    `meanwhile` is called while the worker measures, if it has to.
    """
    device = session.cluster.machines[machine].device if machine in session.cluster.gpus else None
    costs = {
        node: cost
        for node, cost in builder.measured_on(machine).items()
        if not cost.reason
        if device is not None or _may_be_cached(builder.op_keys[builder.reported(machine, node)])
    }
    signatures = {node: builder.reported(machine, node) for node in costs}
    stretch = {node: costs[node] for node in stretch_of(signatures, costs)}
    if not stretch:
        return
    facts = "made up", only_replayed, list(signatures.values())
    key = GraphKey(digest(facts), outline.program.is_cacheable)
    table = session.table(Cost, machine, graph=key)
    own = {signatures[node]: cost for node, cost in stretch.items()}
    if all(s in table.recalled and table.recalled[s].samples >= c.samples for s, c in own.items()):
        yield from (Timed(signature, table.recalled[signature]) for signature in own)
        return
    worker, checked = session.workers.of(machine), None
    with contextlib.suppress(InputError, NoGpuFormError, TooLargeError), worker.attempt():
        arguments = session.contention, outline, session.runner, device, results, stretch
        reading = worker.stream(_read, *arguments, only_replayed)
        meanwhile()
        [checked] = reading
    if checked is None:
        return
    for signature, cost in own.items():
        table.keep(signature, revised := _revised(cost, signature, checked))
        yield Timed(signature, revised)


def _may_be_cached(key: OpKey) -> bool:
    """The others gain nothing from a loop, and together they might fill the host's memory."""
    return sum(each.distinct_nbytes for each in (*key.inputs, *key.outputs)) <= NEVER_CACHED_NBYTES


def _revised(cost: Cost, signature: str, checked: Checked[_Readings]) -> Cost:
    host_paces, replayed, pace, on_cpu = checked.result
    if signature in on_cpu:
        cost = replace(cost, seconds=on_cpu[signature], looped_seconds=cost.seconds, method=METHOD)
    if signature in host_paces:
        host_seconds = host_paces[signature] * pace.usual_seconds
        cost = replace(cost, host_seconds=host_seconds, pace=pace, looped_seconds=cost.host_seconds)
    return replace(
        cost,
        replayed_seconds=replayed.get(signature),
        warnings=tuple(dict.fromkeys([*cost.warnings, *checked.warnings])),
        flags=tuple(dict.fromkeys([*cost.flags, *checked.flags])),
    )


def _read(
    guard: ContentionGuard,
    outline: Outline,
    runner: Runner,
    device: int | None,
    results: Mapping[str, CallResult],
    stretch: Mapping[str, Cost],
    only_replayed: bool,
) -> Iterator[Checked[_Readings] | None]:
    """In a worker. It gives None if the arguments don't fit on the machine together."""
    arrays, on_gpu = outline.program.frontend.arrays, device is not None

    def read() -> _Readings:
        if not on_gpu:
            return _Readings({}, {}, Pace(*logged_paces()), _host_times(steps, on_gpu))
        host_paces = {} if only_replayed else _host_times(steps, on_gpu)
        return _Readings(host_paces, replayed_seconds(steps, arrays), Pace(*logged_paces()), {})

    current = contextlib.nullcontext() if device is None else apecore.use_device(device)
    with current, collector_paused():
        try:
            steps = list(ready_nodes(outline, runner, results, stretch, on_gpu))
            seconds = sum(
                cost.host_seconds if on_gpu else cost.seconds for cost in stretch.values()
            )
            checked = guard.watch(read, lambda _: seconds, on_gpu=on_gpu)
        except MemoryError:
            checked = None
    yield checked


def _host_times(steps: Sequence[ReadyNode], on_gpu: bool) -> dict[str, float]:
    """By signature: a GPU's launches in multiples of the host's pace, or a CPU's nodes in seconds.

    Waits for the GPU happen between the clock's readings, so no launch is charged for them.
    """
    waits = [step.cost.waits or not i % _STEPS_BETWEEN_WAITS for i, step in enumerate(steps)]

    def sweep() -> list[float]:
        row = []
        for (_, _, launch, _), must_wait in zip(steps, waits, strict=True):
            if on_gpu and must_wait:
                apecore.synchronize()
            start = perf_counter()
            launch()
            row.append(perf_counter() - start)
        return row

    sweep()  # the first may allocate
    rows, _ = collect(partial(in_paces, sweep) if on_gpu else sweep, _SWEEPS, key=sum)
    if on_gpu:
        apecore.synchronize()
    columns: dict[str, list[int]] = defaultdict(list)
    for column, step in enumerate(steps):
        columns[step.signature].append(column)
    times = np.array(rows)
    return {s: float(np.median(times[:, own].mean(axis=1))) for s, own in columns.items()}
