"""Timing GPU work by the most exact method that the work allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from apecore.devices import check_context, synchronize
from apecore.native import cuda
from apecore.streams import LEGACY, Stream, current_stream
from apecore.timer import conditions
from apecore.timer.gpu_timer import GpuTimer, timer_for
from apecore.timer.probing import Behaviour, ProbedFunction
from apecore.timer.redirecting import current_everywhere
from apecore.timer.stopping import Rule, collect
from apecore.timer.timing import Timing

# Values of `Timing.method`.
NO_WORK, REPLAY = "no GPU work", "graph replay"
UNGATED, DEVICE_WIDE = "ungated events", "device-wide events"

_REPLAY_SECONDS = 2e-4  # a graph's fixed cost is small beside this; much more would heat the GPU
_CAPTURE_SECONDS = 3e-3
_MAX_CAPTURED_CALLS = 48
_MAX_GAP_SECONDS = 4e-7
_GAP_MATTERS_BELOW_SECONDS = 1e-4
_TOLERATED_SHARE_OF_TIMEOUTS = 0.25

_WARNINGS = {
    Behaviour.WAITS: "the call waits for the GPU, or queues too much work to be held back, "
    "so this time includes the host's",
    Behaviour.USES_ANOTHER_STREAM: "the call uses another stream, so the whole device was timed; "
    "pass that one as stream=",
    Behaviour.NOT_CAPTURABLE: "the call could not be captured in a CUDA graph, "
    "so single launches were timed",
}


def measure_gpu(
    fn: Callable[[], object],
    cache: str,
    stream: Stream | None,
    setup: Callable[[], object] | None,
    min_samples: int,
    max_seconds: float,
) -> Timing:
    check_context()
    timer = timer_for(cuda.get_device())
    rule = Rule(
        tolerance=0.005, resolution_seconds=4e-8, min_samples=min_samples, max_seconds=max_seconds
    )
    measurement = _Measurement(fn, setup, cache, timer, rule)
    outcome: Timing | Behaviour = Behaviour.QUEUES
    with timer.lock:
        if cache == "hot" and not setup and (stream is None or stream.handle != LEGACY):
            with current_everywhere(stream or timer.stream):
                outcome = measurement.by_replay(stream or timer.stream)
        if isinstance(outcome, Timing):
            return outcome
        with current_everywhere(stream) if stream else current_stream():
            return measurement.by_events(current_stream(), outcome)


@dataclass(frozen=True)
class _Measurement:
    """The arguments of one call of `measure_gpu`, and the two ways of timing its function."""

    fn: Callable[[], object]
    setup: Callable[[], object] | None
    cache: str
    timer: GpuTimer
    rule: Rule

    def by_replay(self, stream: Stream) -> Timing | Behaviour:
        """Time replays of a CUDA graph of the calls, or give the behaviour that rules that out."""
        function = ProbedFunction(self.fn, None, self.timer, stream)
        behaviour = function.probe()
        if behaviour is Behaviour.QUEUES:
            function.time_launches()
        elif behaviour is Behaviour.USES_ANOTHER_STREAM or function.host_seconds < _CAPTURE_SECONDS:
            return behaviour  # a slow call may only have filled the queue, which a capture can't
        overhead = self.timer.graph_overhead
        count = min(
            math.ceil(_REPLAY_SECONDS / max(function.estimated_seconds, 1e-7)),
            math.ceil(_CAPTURE_SECONDS / function.host_seconds),
            _MAX_CAPTURED_CALLS,
        )
        graph = function.capture(count)
        if isinstance(graph, Behaviour):
            return graph if behaviour is Behaviour.QUEUES else behaviour
        if graph.is_empty:
            return Timing(
                samples=(0.0,) * max(count, self.rule.min_samples),  # one for each call
                host_seconds=function.host_seconds,
                method=NO_WORK,
                warnings=("the call launched nothing on the GPU",),
            )
        graph.replay()  # the first replay uploads it

        def sample() -> float:
            return (self.timer.replayed(graph, stream) - overhead) / count

        timing = self._timing(function, sample, REPLAY, lambda: Behaviour.QUEUES)
        if count > 1 and timing.seconds < _GAP_MATTERS_BELOW_SECONDS:
            # A replay includes the gap that follows each call's last kernel. A lone call has none.
            alone = self.timer.typical(self.fn, stream, function.gate_timeout(1))
            gap = timing.seconds - (alone - self.timer.event_overhead(stream))
            gap = min(max(gap, 0.0), _MAX_GAP_SECONDS, min(timing.samples) / 2)
            return replace(timing, samples=tuple(seconds - gap for seconds in timing.samples))
        return timing

    def by_events(self, stream: Stream, known: Behaviour) -> Timing:
        """Time single calls between events. `known` is what an attempt at a replay found."""
        timer = self.timer

        def prepare() -> None:
            if self.setup:
                self.setup()
                synchronize()  # it may have used any stream
            if self.cache == "cold":
                timer.flush_cache(stream)

        needs_preparing = self.setup or self.cache == "cold"
        function = ProbedFunction(self.fn, prepare if needs_preparing else None, timer, stream)
        probed = function.probe()
        behaviour = known if probed is Behaviour.QUEUES else probed
        all_streams, timeout = behaviour is Behaviour.USES_ANOTHER_STREAM, function.gate_timeout(1)
        overhead = timer.event_overhead(stream)
        if all_streams:
            overhead += timer.idle(stream).lag_seconds
        held: list[bool] = []

        def ungated() -> float:
            prepare()
            return timer.ungated(function, stream)

        def gated() -> float:
            prepare()
            reading = timer.gated(function, stream, timeout, all_streams=all_streams)
            held.append(reading.held)
            return reading.total_seconds - overhead

        def observed_behaviour() -> Behaviour:
            often_waited = held.count(False) > _TOLERATED_SHARE_OF_TIMEOUTS * len(held)
            return Behaviour.WAITS if often_waited else behaviour

        if behaviour is Behaviour.WAITS:
            return self._timing(function, ungated, UNGATED, observed_behaviour)
        method = DEVICE_WIDE if all_streams else "gated events"
        return self._timing(function, gated, method, observed_behaviour)

    def _timing(
        self,
        function: ProbedFunction,
        sample: Callable[[], float],
        method: str,
        behaviour: Callable[[], Behaviour],
    ) -> Timing:
        first_clock = conditions.sm_clock_mhz()
        samples, warnings = collect(lambda: max(sample(), 0.0), self.rule)
        now = conditions.read_conditions()
        synchronize()
        fallback = [_WARNINGS[behaviour()]] if behaviour() in _WARNINGS else []
        return Timing(
            samples=samples,
            host_seconds=function.host_seconds,
            method=method,
            warnings=(*fallback, *warnings, *conditions.warnings_about(first_clock, now)),
            cache=self.cache,
            sm_clock_mhz=now.sm_clock_mhz,
            memory_clock_mhz=now.memory_clock_mhz,
        )
