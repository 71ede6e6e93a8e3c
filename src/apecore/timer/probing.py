"""Finding out how a function uses the GPU, which decides how it can be timed."""

import contextlib
import enum
import math
import statistics
import sys
from collections.abc import Callable
from time import perf_counter

from apecore.devices import synchronize
from apecore.streams import Stream
from apecore.timer.gpu_timer import GpuTimer
from apecore.timer.graphs import CapturedCalls
from apecore.timer.stopping import Rule, collect

_BATCH_SECONDS = 1e-3
_MAX_CALLS_PER_BATCH = 12  # a stream's queue is finite, and filling it behind a gate would block
_ATTEMPTS = 3  # a pause on a busy host can make one attempt fail
_SLOW_SECONDS = 0.02
_NOISE_SECONDS = 3e-6
_LAUNCH_TIMING_SECONDS = 4e-3
_LAUNCHES_TIMED = 60


class Behaviour(enum.Enum):
    QUEUES = enum.auto()  # it queues work on the stream, and returns
    WAITS = enum.auto()  # it waits for the GPU
    USES_ANOTHER_STREAM = enum.auto()  # it queues work on another stream
    NOT_CAPTURABLE = enum.auto()


class ProbedFunction:
    """The function being timed. Each call records how long the host took."""

    def __init__(
        self,
        fn: Callable[[], object],
        prepare: Callable[[], object] | None,
        timer: GpuTimer,
        stream: Stream,
    ) -> None:
        self._fn, self._prepare, self._timer, self._stream = fn, prepare, timer, stream
        self._host_times: list[float] = []
        self.estimated_seconds = 0.0  # of one call's work on the device, once probed
        # The first call may compile, load or allocate, none of which can happen behind a gate.
        self._make_ready()
        self._returns_jax_arrays = _holds_jax_arrays(fn())
        self._make_ready()
        start = perf_counter()
        self()
        synchronize()
        wall_seconds = perf_counter() - start
        calls = min(int(_BATCH_SECONDS / wall_seconds) + 1, _MAX_CALLS_PER_BATCH)
        self._batch_calls = 1 if prepare else calls

    def __call__(self) -> None:
        start = perf_counter()
        self._fn()
        self._host_times.append(perf_counter() - start)

    @property
    def host_seconds(self) -> float:
        """The median host time of the later calls, made once the host's caches were warm."""
        return statistics.median_low(self._host_times[len(self._host_times) // 3 :])

    def gate_timeout(self, calls: int) -> float:
        """The seconds that a gate should wait for this many calls to be queued."""
        return 2e-3 + (2 if self._is_slow else 4) * calls * self.host_seconds

    def probe(self, *, quickly: bool = False) -> Behaviour:
        """Classify the function, from a batch of calls behind a gate.

        Several calls in a row make even a short kernel on another stream stand out. With
        `quickly`, a call that waits is found sooner, but a pause on a busy host may look like one.
        """
        if quickly and self._returns_jax_arrays:
            # JAX launches only on streams of its own, and may do so after the call has returned.
            return Behaviour.USES_ANOTHER_STREAM
        if quickly and self._waits():
            return Behaviour.WAITS
        timeout, known = self.gate_timeout(self._batch_calls), len(self._host_times)
        behaviour = Behaviour.WAITS
        for attempt in range(1 if self._is_slow else _ATTEMPTS):
            self._make_ready()
            reading = self._timer.gated(self._batch, self._stream, timeout * 2**attempt, True)
            if not reading.held:
                del self._host_times[known:]  # they waited for the gate
                continue
            self.estimated_seconds = reading.seconds / self._batch_calls
            if reading.lag_seconds - self._timer.idle(self._stream).lag_seconds <= _NOISE_SECONDS:
                return Behaviour.QUEUES
            behaviour = Behaviour.USES_ANOTHER_STREAM
        return behaviour

    def time_launches(self) -> None:
        """Make more calls for `host_seconds`, because a replay doesn't call the function."""

        def sample() -> float:
            timeout = self.gate_timeout(self._batch_calls)
            return self._timer.gated(self._batch, self._stream, timeout).seconds

        batches = math.ceil((_LAUNCHES_TIMED - len(self._host_times)) / self._batch_calls)
        collect(sample, Rule.fixed(batches, max_seconds=_LAUNCH_TIMING_SECONDS))

    def capture(self, count: int) -> CapturedCalls | Behaviour:
        """Capture `count` calls in a CUDA graph, or give the behaviour that prevents it.

        Captured work doesn't run, so whatever the GPU does meanwhile was on another stream.
        `probe` can miss that, when the two streams share one of the GPU's hardware queues.
        """
        graphs: list[CapturedCalls] = []

        def record() -> None:
            graphs.append(CapturedCalls(self._fn, count, self._stream))

        behaviour = Behaviour.NOT_CAPTURABLE
        for attempt in range(_ATTEMPTS):
            timeout = self.gate_timeout(count) * 4**attempt
            try:
                reading = self._timer.gated(record, self._stream, timeout, all_streams=True)
            except Exception:  # the function has just run uncaptured, so the capture is the cause
                return Behaviour.NOT_CAPTURABLE
            if reading.held:
                busy_seconds = reading.total_seconds - self._timer.idle(self._stream).total_seconds
                if busy_seconds <= _NOISE_SECONDS:
                    return graphs[-1]
                behaviour = Behaviour.USES_ANOTHER_STREAM
        return behaviour

    @property
    def _is_slow(self) -> bool:
        """A pause on the host is short beside such a call, and waiting out a gate is costly."""
        return self.host_seconds > _SLOW_SECONDS

    def _waits(self) -> bool:
        """Whether single calls outlast a gate. A slow one gets one attempt, as that is costly."""
        timeout, known = self.gate_timeout(1), len(self._host_times)
        for _ in range(2 if self.host_seconds < _BATCH_SECONDS else 1):
            self._make_ready()
            if self._timer.gated(self, self._stream, timeout, all_streams=True).held:
                return False
            del self._host_times[known:]
        return True

    def _batch(self) -> None:
        for _ in range(self._batch_calls):
            self()

    def _make_ready(self) -> None:
        if self._prepare:
            self._prepare()
        synchronize()


def _holds_jax_arrays(result: object) -> bool:
    if jax := sys.modules.get("jax"):
        with contextlib.suppress(TypeError, ValueError):  # a dictionary whose keys can't be sorted
            return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))
    return False
