"""Measuring how the host's time in a graph's own library differs from that of ape's nodes."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

from ape.costs.records import NativeTimes
from ape.graph.graph import Graph
from ape.graph.native import CallPair
from ape.runtime.actions import ValueTable, launch_action
from ape.scheduling.lowering.steps import Launch, Slot
from apecore.api.execution import collector_paused
from apecore.api.timing import Rule, collect, in_paces, logged_paces

_PASSES = Rule.fixed(100, max_seconds=0.05, min_samples=5)


def measure_native_times(graph: Graph) -> NativeTimes | None:
    """In this process, which has the model. No time is cached, as no key covers its Python."""
    if graph.native is None or (times := graph.native.time_python()) is None:
        return None
    runtime_paces = _runtime_paces(graph.native.call_pairs())
    paces = {name: times.paces.get(key) for name, key in graph.keys.items()}
    pace = logged_paces().usual_seconds
    return NativeTimes(
        python_seconds={name: own * pace for name, own in paces.items() if own},
        runtime_seconds=runtime_paces * pace,
        pace_seconds=pace,
        after_waits=tuple(name for name, key in graph.keys.items() if key in times.after_waits),
        depends_on_tracing=times.depends_on_tracing,
        depends_on_capture=times.depends_on_capture,
    )


@collector_paused()
def _runtime_paces(pairs: Sequence[CallPair]) -> float:
    """How much longer a node's step takes, as it is timed in sequence, than the direct call."""
    table, steps = ValueTable(), []
    for number, (call, args) in enumerate(each for pair in pairs for each in pair.job_calls):
        slots = tuple(Slot(f"{number}.{position}", "") for position in range(len(args)))
        for place, data in zip(table.places(slots), args, strict=True):
            table.values[place] = data
        launch = Launch("", "", slots, (Slot("result", ""),))
        steps.append(launch_action(call, launch, table, table.places(launch.outputs)))
    direct = [pair.direct for pair in pairs]

    def excess() -> list[float]:
        passes, _ = collect(lambda: (_seconds(steps), _seconds(direct)), _PASSES, key=sum)
        return [max(statistics.median(ours - theirs for ours, theirs in passes), 0.0) / len(steps)]

    return in_paces(excess)[0]  # not around each pass, which would then start with cold caches


def _seconds(calls: Sequence[Callable[[], object]]) -> float:
    start = perf_counter()
    for call in calls:
        call()
    return perf_counter() - start
