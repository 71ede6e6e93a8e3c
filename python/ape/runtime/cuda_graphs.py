"""Running a segment of GPU nodes as one CUDA graph, whenever that gives the same results."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager

from ape.errors import summarise
from ape.graph.protocols import ArrayBackend, Data
from ape.runtime.actions import Action, ValueTable, run_all
from ape.scheduling.lowering.steps import Replay
from apecore import Stream
from apecore.api.execution import CapturedCalls, collector_paused, current_everywhere


class SegmentRecorder:
    """Decides in which calls a host's segments are captured.

    They share their temporary memory, which is safe only if all are captured in one call, in order.
    The first call is eager, since it compiles and loads. Once arguments keep differing from the
    captured ones, they are captured again, ever more rarely.
    """

    def __init__(self, arrays: ArrayBackend) -> None:
        self.arrays = arrays
        self.segments: list[CudaGraphSegment] = []
        self.capturing = False
        self.missed = False  # in this call, some segment could not be replayed
        self.whole = True  # every segment can be captured
        self._misses, self._misses_allowed = 0, 1
        self._memories: dict[int, AbstractContextManager[object]] = {}

    def begin_call(self) -> None:
        self._misses = self._misses + 1 if self.missed else 0
        self.missed, self.capturing = False, self._misses >= self._misses_allowed
        if self.capturing:
            self.forget()
            self._misses, self._misses_allowed = 0, 2 * self._misses_allowed

    def forget(self) -> None:
        for segment in self.segments:
            segment.forget()
        self._memories.clear()

    def memory_on(self, device: int) -> AbstractContextManager[object]:
        if device not in self._memories:
            self._memories[device] = self.arrays.private_gpu_memory()
        return self._memories[device]


class CudaGraphSegment:
    """Replays a `Replay` step's launches as one CUDA graph, or else launches them one by one.

    A captured graph holds the addresses of its device arguments and the contents of its host
    arguments, so it is replayed only while both are unchanged.
    """

    def __init__(
        self,
        step: Replay,
        actions: Sequence[Action],
        table: ValueTable,
        stream: Stream,
        recorder: SegmentRecorder,
    ) -> None:
        self._step, self._actions, self._values = step, actions, table.values
        self._stream, self._recorder, self._digest = stream, recorder, recorder.arrays.digest
        self._by_identity = table.places(set(step.args) - set(step.compared))
        self._by_contents = table.places(step.compared)
        self._outputs = table.places(step.outputs)
        self._capturable = True
        self.forget()
        recorder.segments.append(self)

    def forget(self) -> None:
        self._graph: CapturedCalls | None = None
        self._objects: list[tuple[int, Data]] = []
        self._digests: list[tuple[int, str]] = []
        self._results: list[tuple[int, Data]] = []

    def __call__(self) -> None:
        if self._graph is None or not self._is_as_captured():
            with current_everywhere(self._stream):
                self._capture_or_launch()
            return
        if not self._graph.is_empty:
            self._graph.replay()
        for place, data in self._results:
            self._values[place] = data

    def _is_as_captured(self) -> bool:
        values = self._values
        for place, data in self._objects:
            if values[place] is not data:
                return False
        for place, digest in self._digests:  # noqa: SIM110
            if self._digest(values[place]) != digest:
                return False
        return True

    def _capture_or_launch(self) -> None:
        if not (self._recorder.capturing and self._capturable):
            self._recorder.missed |= self._capturable
            run_all(self._actions)
            return
        try:
            self._capture()
        except Exception as error:
            self.forget()
            cause = summarise(error)
        else:
            return
        run_all(self._actions)  # if the fault is the nodes' own, this raises it
        self._capturable, self._recorder.whole = False, False
        warnings.warn(
            f"the nodes from {self._step.launches[0].node} on could not be captured in a CUDA "
            f"graph, so they are launched eagerly and are slower than predicted ({cause})",
            stacklevel=1,
        )

    def _capture(self) -> None:
        values = self._values
        with collector_paused(), self._recorder.memory_on(self._stream.device):
            graph = CapturedCalls(lambda: run_all(self._actions), 1, self._stream)
        self._objects = [(place, values[place]) for place in self._by_identity]
        self._digests = [(place, self._digest(values[place])) for place in self._by_contents]
        self._results = [(place, values[place]) for place in self._outputs]
        if not graph.is_empty:
            graph.replay()
        self._graph = graph
