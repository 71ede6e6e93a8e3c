"""`ape.run`: time a plan on the graph's sample inputs, and check what it computes."""

import contextlib
import math
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import apecore
from ape.cluster.cluster import Cluster
from ape.errors import InputError, summarise
from ape.graph.graph import Graph, program_of
from ape.graph.protocols import Data
from ape.runtime.caller import Caller
from ape.runtime.function import start
from ape.scheduling.plan import Plan
from ape.scheduling.run_record import FORMAT, VERSION, RunRecord
from ape.workers.mpi.allocation import run_on_rank_zero

_WARM_UP_SECONDS, _SAMPLING_SECONDS = 0.1, 0.4
_FEWEST_CALLS, _MOST_CALLS = 5, 2000
_SLOW_SECONDS, _FEWEST_SLOW_CALLS = 0.5, 3
_NOISY = 0.2  # the interquartile range, as a share of the median


@dataclass(frozen=True, eq=False)
class Result:
    """`seconds` is the median of many calls. `record` has the rest, and can be saved."""

    outputs: Any
    record: RunRecord

    @property
    def seconds(self) -> float:
        return self.record.seconds

    @property
    def predicted(self) -> float:
        return self.record.plan.makespan

    @property
    def mismatches(self) -> tuple[str, ...]:
        """How the outputs differ from the unsplit graph's, if they do."""
        return self.record.mismatches

    def __repr__(self) -> str:
        return f"<Result: {self.seconds:.3g} s measured, {self.predicted:.3g} s predicted>"


def run(
    graph: Graph,
    plan: Plan,
    cluster: Cluster | None = None,
    *,
    check: bool = True,
    baseline: bool = False,
    timeout_seconds: float = 600,
) -> Result:
    """`outputs` are what a first call gives. `check` compares them with the unsplit graph's, and
    warns of a mismatch. `baseline` also times the graph under its own library."""
    work = partial(measure_run, graph, plan, cluster, check, baseline, timeout_seconds)
    outputs, record = run_on_rank_zero(work, lambda: repr(getattr(plan, "order", None)))
    for mismatch in record.mismatches:
        warnings.warn(mismatch, stacklevel=2)
    return Result(graph.calling.result(outputs), record)


def measure_run(
    graph: Graph,
    plan: Plan,
    cluster: Cluster | None,
    check: bool,
    baseline: bool,
    timeout_seconds: float,
) -> tuple[list[Data], RunRecord]:
    begun = perf_counter()
    with contextlib.ExitStack() as held:
        ready = start(graph, plan, cluster, False, timeout_seconds, held)
        if baseline and graph.baseline is None:
            raise InputError(f"{graph.name} has no baseline: its library's own form was not kept")
        inputs = [graph.samples[value] for value in graph.inputs]
        first = ready.outputs(inputs)
        first_seconds = perf_counter() - begun
        samples = _samples(ready, inputs)
        timeline = ready.backend.traced(ready.fed(inputs))
        ready.reset()
        outputs = ready.outputs(inputs)  # a replay, which the first call was not
    mismatches: list[str] = []
    rival_seconds = None
    if check:
        expected = unsplit_outputs(graph, plan)
        for actual in (first, outputs):
            mismatches += _mismatches(graph, actual, expected, "the unsplit graph's")
    if baseline and graph.baseline:
        rival, expected = _prepared(graph.baseline.name, graph.baseline.prepare)
        mismatches += _mismatches(graph, outputs, expected, f"that of {graph.baseline.name}")
        rival_seconds = apecore.measure(rival, device="cpu", max_seconds=1).seconds
    return outputs, RunRecord(
        format=FORMAT,
        version=VERSION,
        plan=plan,
        samples=tuple(samples),
        first_seconds=first_seconds,
        timeline=tuple(timeline),
        mismatches=tuple(dict.fromkeys(mismatches)),
        warnings=tuple(_doubts(samples)),
        baseline=graph.baseline.name if baseline and graph.baseline else None,
        baseline_seconds=rival_seconds,
    )


def unsplit_outputs(graph: Graph, plan: Plan) -> list[Data]:
    """Every node's CPU call in turn, with none of the runtime's machinery."""
    program, runner = program_of(graph), plan.execution.cpu_runner if plan.execution else "numpy"
    data, wanted = dict(program.samples), [graph.names[value] for value in graph.outputs]
    last_use = {name: task for task in program.nodes for name in task.args}
    for task in program.nodes:
        results = task.job.cpu_call(runner)(*(data[name] for name in task.args))
        data.update(zip(task.outputs, results, strict=True))
        for name in set(task.args).difference(wanted):
            if last_use[name] is task:
                del data[name]
    return [data[name] for name in wanted]


def _samples(ready: Caller, inputs: Sequence[Data]) -> list[float]:
    def timed(count: int) -> list[float]:
        return ready.backend.timed(ready.fed(inputs), count, partial(ready.outputs, inputs))

    seconds = timed(2)[-1]  # the first of these captures
    if seconds > _SLOW_SECONDS:
        return [seconds, *timed(_FEWEST_SLOW_CALLS - 1)]
    if seconds < _WARM_UP_SECONDS:
        seconds = statistics.median(timed(min(math.ceil(_WARM_UP_SECONDS / seconds), _MOST_CALLS)))
    return timed(min(max(math.ceil(_SAMPLING_SECONDS / seconds), _FEWEST_CALLS), _MOST_CALLS))


def _prepared(
    name: str, prepare: Callable[[], Callable[[], Sequence[Data]]]
) -> tuple[Callable[[], Sequence[Data]], list[Data]]:
    try:
        rival = prepare()
        return rival, list(rival())
    except Exception as error:
        raise InputError(f"the baseline, {name}, failed: {summarise(error)}") from error


def _mismatches(
    graph: Graph, actual: Sequence[Data], expected: Sequence[Data], whose: str
) -> Iterator[str]:
    for number, (value, *pair) in enumerate(zip(graph.outputs, actual, expected, strict=True), 1):
        if difference := graph.frontend.arrays.difference(*pair):
            yield f"output {number} ({graph.names[value]}) differs from {whose}: {difference}"


def _doubts(samples: Sequence[float]) -> Iterator[str]:
    low, middle, high = statistics.quantiles(samples, method="inclusive")
    if high - low > _NOISY * middle:
        yield f"The calls' times vary widely: the middle half spans {(high - low) / middle:.0%}."
