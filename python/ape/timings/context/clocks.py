"""Making whole calls with the host's clock around each step. This runs in a worker."""

from collections.abc import Collection, Iterator, Sequence
from time import perf_counter

import numpy as np

from ape.graph.program import Program
from ape.graph.protocols import Data
from ape.graph.record import GraphRecord
from ape.runtime.actions import Action
from ape.runtime.backends import LocalBackend
from ape.runtime.caller import Caller
from ape.runtime.parts import Part
from ape.scheduling.lowering.steps import Launch, WaitCopy
from ape.workers.rpc.serving import report_progress
from apecore.api.execution import collector_paused
from apecore.api.timing import Rule, collect

_STEPS_BETWEEN_WAITS = 100  # a full queue would make the host wait for the GPU
_CAPTURING_CALLS = 2  # the first call compiles and loads, and the second captures CUDA graphs
_RAMP = Rule.fixed(2000, max_seconds=0.05)
_REFILL = Rule.fixed(20, max_seconds=0.012, min_samples=2)  # a last-level cache takes passes
_ROUND = Rule.fixed(100, max_seconds=0.035)
_TOLERANCE, _LEAST_SECONDS, _SECONDS_FOR_EACH = 0.03, 0.3, 0.5

StepTimes = list[float]  # the time of each step, and last that of the code around them
Rounds = list[np.ndarray]  # each has a row for each of its calls


class ClockedBackend(LocalBackend):
    """Waits for the GPU happen between the clock's readings, so no step is charged for them.

    `waiting` names the nodes that wait for the GPU themselves.
    """

    def __init__(
        self, program: Program, graph: GraphRecord, part: Part, waiting: Collection[str] = ()
    ) -> None:
        super().__init__(part, threads=None)
        self.steps = [action.step for action in self._executor.actions]
        gpus = self._executor.gpus.values()
        self.uses_gpu = bool(gpus)
        self._streams = [stream for gpu in gpus for stream in (gpu.stream, gpu.downward)]
        self._waits = [
            isinstance(step, WaitCopy)
            or (isinstance(step, Launch) and step.node in waiting)
            or not count % _STEPS_BETWEEN_WAITS
            for count, step in enumerate(self.steps, 1)
        ]
        self._row: StepTimes = []
        self._inputs = [program.samples[name] for name in graph.inputs]
        try:
            self._caller = Caller(program, graph, self)
        except BaseException:
            self.close()
            raise

    def call(self, fed: Sequence[Data]) -> list[Data]:
        with self._limit():
            return self._executor.call(fed, self._watch)

    def row(self) -> StepTimes:
        """Make one call on the graph's samples, as a user's function would."""
        self._caller.rewind()
        start = perf_counter()
        self._caller.outputs(self._inputs)
        self._row[-1] += perf_counter() - start
        return self._row

    def _watch(self, actions: Sequence[Action]) -> Iterator[Action]:
        entered = perf_counter()
        row = self._row = []
        for action, waits in zip(actions, self._waits, strict=True):
            if waits:
                self._drain()
            start = perf_counter()
            yield action
            row.append(perf_counter() - start)
        self._drain()
        row.append(entered - perf_counter())

    def _drain(self) -> None:
        for stream in self._streams:
            stream.synchronize()


@collector_paused()
def sample_in_rounds(backends: Sequence[ClockedBackend], min_rounds: int) -> list[Rounds]:
    """Each back end's rounds. They take turns, and go on for longer if the host is unsteady.

    A shared host's speed wanders from one tenth of a second to the next, so one burst of calls
    would measure only the moment.
    """

    def turn(backend: ClockedBackend) -> np.ndarray:
        report_progress()
        if len(backends) > 1:
            collect(backend.row, _REFILL, key=sum)
        return np.array(collect(backend.row, _ROUND, key=sum)[0])

    for backend in backends:
        if backend.uses_gpu:
            collect(backend.row, Rule.fixed(_CAPTURING_CALLS), key=sum)
        collect(backend.row, _RAMP, key=sum)
    rule = Rule(
        tolerance=_TOLERANCE,
        resolution_seconds=0.0,
        min_samples=min_rounds,
        min_seconds=_LEAST_SECONDS,
        max_seconds=_SECONDS_FOR_EACH * (1 + len(backends)),
        warm_up=False,
    )
    rounds, _ = collect(
        lambda: list(map(turn, backends)), rule, key=lambda turns: sum(map(call_seconds, turns))
    )
    return [list(own) for own in zip(*rounds, strict=True)]


def call_seconds(rows: np.ndarray) -> float:
    """The median of the calls' totals. It judges steadiness, and is never part of a cost."""
    return float(np.median(rows.sum(axis=1)))


def typical(rows: np.ndarray) -> np.ndarray:
    """Each step's mean over the middle half of the calls, which leaves out the disturbed ones.

    Medians of single steps would add up to too little, since most calls have some slow step.

    >>> typical(np.array([[1, 1], [1, 4], [3, 2], [90, 1]])).tolist()
    [2.0, 3.0]
    """
    order, quarter = np.argsort(rows.sum(axis=1)), (len(rows) + 1) // 4
    return np.asarray(rows[order[quarter : len(rows) - quarter]].mean(axis=0))
