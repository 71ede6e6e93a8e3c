"""The code being timed, and a probe that finds out how it behaves."""

import enum
import statistics
from collections.abc import Callable
from time import perf_counter

from apecore.devices import synchronize
from apecore.streams import Stream
from apecore.timer.rig import Rig

_PROBE_SECONDS = 1e-3
_MOST_PROBE_CALLS = 12  # a stream's queue is finite, and filling it behind a gate would block
_PROBE_ATTEMPTS = 3
_LAG_NOISE_SECONDS = 6e-6


class Behaviour(enum.Enum):
    QUEUES = enum.auto()  # it queues work on the stream, and returns
    WAITS = enum.auto()  # it waits for the GPU
    STRAYS = enum.auto()  # it queues work on another stream


class Subject:
    """Calling it calls the user's function, and notes how long the host took."""

    def __init__(self, fn: Callable[[], object], prepare: Callable[[], object] | None) -> None:
        self.fn = fn
        self.prepare = prepare or (lambda: None)
        self.repeatable = prepare is None
        self.wall_seconds = 0.0  # of one call and all its work
        self.rough_seconds = 0.0  # of its work on the device
        self._host_times: list[float] = []

    def __call__(self) -> None:
        start = perf_counter()
        self.fn()
        self._host_times.append(perf_counter() - start)

    @property
    def host_seconds(self) -> float:
        return statistics.median_low(self._host_times)

    @property
    def patience_seconds(self) -> float:
        """How long a gate should wait for one call."""
        return 2e-3 + 3 * self.host_seconds

    def warm_up(self) -> None:
        """The first call may compile, load or allocate, none of which can happen behind a gate."""
        for _ in range(2):
            self._host_times.clear()
            self.prepare()
            synchronize()
            start = perf_counter()
            self()
            synchronize()
            self.wall_seconds = perf_counter() - start

    def probe(self, rig: Rig, stream: Stream) -> Behaviour:
        """Several calls in a row make even a short kernel on another stream stand out."""
        calls = min(int(_PROBE_SECONDS / self.wall_seconds) + 1, _MOST_PROBE_CALLS)
        calls = calls if self.repeatable else 1
        patience, known = (
            self.patience_seconds + 3 * calls * self.host_seconds,
            len(self._host_times),
        )
        behaviour = Behaviour.WAITS
        for attempt in range(_PROBE_ATTEMPTS):  # a busy host can look like either fault, once
            self.prepare()
            synchronize()
            reading = rig.gated(lambda: self._repeat(calls), stream, patience * 2**attempt, True)
            if not reading.held:
                del self._host_times[known:]  # they waited for the gate
                continue
            self.rough_seconds = reading.seconds / calls
            if reading.lag_seconds - rig.idle_lag(stream) <= _LAG_NOISE_SECONDS:
                return Behaviour.QUEUES
            behaviour = Behaviour.STRAYS
        return behaviour

    def _repeat(self, calls: int) -> None:
        for _ in range(calls):
            self()
