"""Timing each node again, after the nodes that come before it.

In a loop a node finds its code and data in the caches, and reads too quick: a small one by half.
Only each node's own clock readings are kept. Nodes that share a signature share theirs.
"""

import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

import apecore
from ape.costs.records import Cost
from ape.graph.graph import Graph, program_of
from ape.graph.program import Program
from ape.graph.record import GraphRecord
from ape.runtime.parts import Part
from ape.scheduling.lowering.steps import Launch
from ape.timings.contention import Checked, ContentionGuard
from ape.timings.context.clocks import ClockedBackend, call_seconds, sample_in_rounds
from ape.timings.context.pairs import MachineWithHost
from ape.timings.context.replays import times_in_replay
from ape.timings.nodes.node_worker import Timed
from ape.timings.profile_builder import ProfileBuilder
from ape.timings.session import ProfilingSession
from apecore.api.timing import RULE, Rule, collect, sample_warnings

METHOD = "host clock, in sequence"

_LONGEST_SECONDS = 1.0  # the nodes of a slower graph outlast any cache
_FEWEST_SWEEPS = 5


class _Readings(NamedTuple):
    on_host: Mapping[str, np.ndarray]  # the time of each node's step, in each call
    in_replay: Mapping[str, float]  # on the GPU, for the nodes that a CUDA graph holds
    call_seconds: float


def time_in_sequence(
    session: ProfilingSession, graph: Graph, name: str, min_samples: int, builder: ProfileBuilder
) -> Iterator[Timed]:
    """Revised costs on one machine. If there are none, the times from the loops stand."""
    cluster, own = session.cluster, builder.costs_by_node(name)
    host, able = cluster.host_of(name), [node for node, cost in own.items() if not cost.reason]
    on_host = builder.costs_by_node(name if name == host else cluster.group_of(host)[0])
    costs = [on_host[node] if cost.reason else cost for node, cost in own.items()]
    if not able or sum(max(c.seconds, c.host_seconds) for c in costs) > _LONGEST_SECONDS:
        return
    sharing: dict[str, list[str]] = {}
    for node in able:
        sharing.setdefault(builder.reported(name, node), []).append(node)
    table = session.table(Cost, name, graph=builder.graph_key())
    if sharing.keys() <= {k for k, cost in table.recalled.items() if cost.samples >= min_samples}:
        yield from (Timed(signature, table.recalled[signature]) for signature in sharing)
        return
    pair = MachineWithHost(session, program_of(graph), builder.graph_record(), name)
    replayable = {node for node in able if own[node].replayable}
    parts = pair.part(able), pair.part(able, replayable) if replayable else None
    if checked := pair.in_worker(_read, *parts, own, max(min_samples, _FEWEST_SWEEPS)):
        for signature, nodes in sharing.items():
            cost = _revised(own[nodes[0]], nodes, checked, on_gpu=name != host)
            table.keep(signature, cost)
            yield Timed(signature, cost)


def _read(
    guard: ContentionGuard,
    program: Program,
    graph: GraphRecord,
    eager: Part,
    replayed: Part | None,
    costs: Mapping[str, Cost],
    min_sweeps: int,
) -> Iterator[Checked[_Readings]]:
    """In a worker."""

    def read() -> _Readings:
        waiting = {node for node, cost in costs.items() if cost.waits}
        with contextlib.closing(ClockedBackend(program, graph, eager, waiting)) as backend:
            rows = np.concatenate(sample_in_rounds([backend], _FEWEST_SWEEPS)[0])
            if missing := max(min_sweeps - len(rows), 0):  # a round has up to a hundred sweeps
                rows = np.vstack([rows, *collect(backend.row, Rule.fixed(missing), key=sum)[0]])
        columns = zip(backend.steps, rows.T[:-1], strict=True)
        on_host = {step.node: times for step, times in columns if isinstance(step, Launch)}
        working = {node for node, cost in costs.items() if cost.replayable and cost.seconds}
        in_replay = times_in_replay(replayed, program, min_sweeps, working) if replayed else {}
        return _Readings(on_host, in_replay, call_seconds(rows))

    device = next(iter(eager.devices.values()), None)
    with contextlib.nullcontext() if device is None else apecore.use_device(device):
        yield guard.measure(read, lambda each: each.call_seconds, on_gpu=device is not None)


def _revised(cost: Cost, nodes: Sequence[str], checked: Checked[_Readings], on_gpu: bool) -> Cost:
    """`nodes` are those that share the cost."""
    on_host, in_replay, _ = checked.result
    samples = tuple(np.mean([on_host[node] for node in nodes], axis=0).tolist())
    timing = apecore.Timing(samples=samples, host_seconds=0, method=METHOD)
    if on_gpu:
        replayed = [in_replay[node] for node in nodes if node in in_replay]
        return replace(
            cost,
            host_seconds=timing.seconds,
            looped_seconds=cost.host_seconds,
            replayed_seconds=statistics.fmean(replayed) if replayed else None,
            warnings=tuple(dict.fromkeys([*cost.warnings, *checked.warnings])),
            flags=tuple(dict.fromkeys([*cost.flags, *checked.flags])),
        )
    return replace(
        cost,
        seconds=timing.seconds,
        spread_seconds=timing.spread_seconds,
        samples=len(samples),
        method=METHOD,
        warnings=(*checked.warnings, *sample_warnings(samples, RULE)),
        flags=checked.flags,
        looped_seconds=cost.seconds,
        age_seconds=None,
    )
