"""Measuring a graph's context penalties on each GPU, in a few probe placements."""

import contextlib
import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

import apecore
from ape.costs.context import Context
from ape.costs.profile import Profile
from ape.costs.records import Flag, Seconds
from ape.graph.fingerprint import GraphKey, digest
from ape.graph.program import Program
from ape.graph.record import GraphRecord, Record
from ape.runtime.parts import Part
from ape.scheduling.lowering.steps import Free
from ape.scheduling.simulation.cost_model import CostModel
from ape.timings.contention import ContentionGuard
from ape.timings.context.clocks import (
    ClockedBackend,
    Rounds,
    call_seconds,
    sample_in_rounds,
    typical,
)
from ape.timings.context.pairs import MachineWithHost
from ape.timings.context.probes import ProbeReading, penalties_of, probes_for
from ape.timings.session import ProfilingSession
from ape.timings.stages import Stage, StageProgress

_FEWEST_ROUNDS = 3


class ProbeTimes(Record, frozen=True, kw_only=True):
    """What the cache keeps. Penalties also rest on links and overheads, which it keeps apart."""

    rows: tuple[tuple[Seconds, ...], ...]  # for each probe, a `clocks.StepTimes`
    spread: float
    flags: tuple[Flag, ...] = ()
    warnings: tuple[str, ...] = ()
    age_seconds: Seconds | None = None


def measure_contexts(
    session: ProfilingSession, program: Program, key: GraphKey, profile: Profile
) -> dict[str, Context]:
    """By GPU, for the first of each group. `profile` has all else that was measured."""
    cluster, found = session.cluster, dict[str, Context]()
    if not (gpus := [gpu for gpu in cluster.gpus if cluster.group_of(gpu)[0] == gpu]):
        return found
    cost_model = CostModel(profile)

    def measure(gpu: str, _: StageProgress) -> None:
        if context := _context(session, program, key, cost_model, gpu):
            found[gpu] = context

    session.run(Stage(gpu, session.needs(gpu), partial(measure, gpu)) for gpu in gpus)
    return found


def _context(
    session: ProfilingSession, program: Program, key: GraphKey, cost_model: CostModel, gpu: str
) -> Context | None:
    pair, costs = MachineWithHost(session, program, cost_model.graph, gpu), cost_model.costs[gpu]
    parts = [
        pair.part(nodes, {node for node in nodes if costs[node].replayable})
        for nodes in probes_for(cost_model, pair.host, gpu)
    ]
    if not parts:
        return None
    steps = [[s for s in part.routine.steps if not isinstance(s, Free)] for part in parts]
    table, entry = session.table(ProbeTimes, gpu, graph=key), digest(steps)
    if (times := table.recalled.get(entry)) is None:
        waiting = {node for node, cost in costs.items() if cost.waits}
        if (times := pair.in_worker(_time_probes, parts, waiting)) is None:
            return None
        table.keep(entry, times)
        session.warnings += (f"While steps on {gpu} were timed, {text}." for text in times.warnings)
    readings = [
        ProbeReading(own, row[:-1], row[-1]) for own, row in zip(steps, times.rows, strict=True)
    ]
    penalties = partial(penalties_of, cost_model, pair.host, gpu)
    return Context(
        all_gpu=penalties(readings[:1]),
        mixed=penalties(readings[1:]) if readings[1:] else None,
        spread=times.spread,
        flags=times.flags,
        age_seconds=times.age_seconds,
    )


def _time_probes(
    guard: ContentionGuard,
    program: Program,
    graph: GraphRecord,
    parts: Sequence[Part],
    waiting: Collection[str],
) -> Iterator[ProbeTimes]:
    """In a worker."""
    [device] = parts[0].devices.values()
    with apecore.use_device(device), contextlib.ExitStack() as held:
        backends = [
            held.enter_context(contextlib.closing(ClockedBackend(program, graph, part, waiting)))
            for part in parts
        ]
        checked = guard.measure(
            partial(sample_in_rounds, backends, _FEWEST_ROUNDS),
            lambda probes: statistics.fmean(call_seconds(rounds[0]) for rounds in probes),
            on_gpu=True,
        )
    rows = (typical(np.array([typical(each) for each in rounds])) for rounds in checked.result)
    yield ProbeTimes(
        rows=tuple(tuple(row.tolist()) for row in rows),
        spread=statistics.fmean(map(_spread, checked.result)),
        flags=checked.flags,
        warnings=checked.warnings,
    )


def _spread(rounds: Rounds) -> float:
    """How much the host's speed varied between rounds: an interquartile range, as a share."""
    low, high = np.quantile([call_seconds(rows) for rows in rounds], [0.25, 0.75])
    return min(float(high - low) / math.sqrt(low * high), 1.0)
