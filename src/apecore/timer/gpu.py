"""Timing GPU work by the most exact method that the work allows."""

import math
from collections.abc import Callable

from apecore.devices import check_context, synchronize
from apecore.native import cuda
from apecore.streams import LEGACY, Stream, current_stream
from apecore.timer import conditions
from apecore.timer.graphs import CapturedCalls
from apecore.timer.redirecting import current_everywhere
from apecore.timer.rig import Rig, rig_for
from apecore.timer.stopping import Rule, collect
from apecore.timer.subject import Behaviour, Subject
from apecore.timer.timing import Timing

_REPLAY_SECONDS = 2e-4  # long enough that an error in the graph's fixed cost is negligible
_CAPTURE_SECONDS = 3e-3
_MOST_CAPTURED_CALLS = 48

NO_WORK = "no GPU work"

_NOTHING_LAUNCHED = "the call launched nothing on the GPU"
_WAITS = (
    "the call waits for the GPU, or queues too much work to be held back, "
    "so this time includes the host's"
)
_STRAYS = "the call uses another stream, so the whole device was timed; pass that one as stream="
_NOT_CAPTURED = "the call could not be captured in a CUDA graph, so single launches were timed"


def measure_gpu(
    fn: Callable[[], object],
    cache: str,
    stream: Stream | None,
    setup: Callable[[], object] | None,
    min_samples: int,
    max_seconds: float,
) -> Timing:
    check_context()
    rig = rig_for(cuda.get_device())
    rule = Rule(
        tolerance=0.005, resolution_seconds=4e-8, min_samples=min_samples, max_seconds=max_seconds
    )
    measurement = _Measurement(rig, rule, cache)
    with rig.lock:
        notes: list[str] = []
        if cache == "hot" and not setup and (stream is None or stream.handle != LEGACY):
            with current_everywhere(stream or rig.stream):
                timing, notes = measurement.by_replay(Subject(fn, None), stream or rig.stream)
            if timing:
                return timing
        with current_everywhere(stream) if stream else current_stream():
            return measurement.by_events(fn, setup, stream or current_stream(), notes)


class _Measurement:
    def __init__(self, rig: Rig, rule: Rule, cache: str) -> None:
        self._rig, self._rule, self._cache = rig, rule, cache

    def by_replay(self, subject: Subject, stream: Stream) -> tuple[Timing | None, list[str]]:
        """No timing, and perhaps a warning, if the work can't be replayed from a graph."""
        rig = self._rig
        subject.warm_up()
        if subject.probe(rig, stream) is not Behaviour.QUEUES:
            return None, []
        overhead = rig.graph_overhead
        count = min(
            math.ceil(_REPLAY_SECONDS / max(subject.rough_seconds, 1e-7)),
            math.ceil(_CAPTURE_SECONDS / subject.host_seconds),
            _MOST_CAPTURED_CALLS,
        )
        try:
            graph = CapturedCalls(subject.fn, count, stream)
        except Exception:  # it ran uncaptured just now, so the capture is what it objects to
            return None, [_NOT_CAPTURED]
        if graph.is_empty:
            samples = (0.0,) * max(count, self._rule.min_samples)  # one for each call
            return Timing(
                samples=samples,
                host_seconds=subject.host_seconds,
                method=NO_WORK,
                warnings=(_NOTHING_LAUNCHED,),
            ), []
        graph.replay()  # the first replay uploads it

        def sample() -> float:
            return (rig.gated(graph.replay, stream).seconds - overhead) / count

        return self._timing(subject, sample, "graph replay", []), []

    def by_events(
        self,
        fn: Callable[[], object],
        setup: Callable[[], object] | None,
        stream: Stream,
        notes: list[str],
    ) -> Timing:
        rig = self._rig

        def prepare() -> None:
            if setup:
                setup()
                synchronize()  # it may have used any stream
            if self._cache == "cold":
                rig.flush_cache(stream)

        subject = Subject(fn, prepare if setup or self._cache == "cold" else None)
        subject.warm_up()
        behaviour, patience = subject.probe(rig, stream), subject.patience_seconds
        strays = behaviour is Behaviour.STRAYS
        overhead = rig.event_overhead(stream) + (rig.idle_lag(stream) if strays else 0)
        held: list[bool] = []

        def ungated() -> float:
            prepare()
            return rig.ungated(subject, stream)

        def gated() -> float:
            prepare()
            reading = rig.gated(subject, stream, patience, everywhere=strays)
            held.append(reading.held)
            if held.count(False) * 4 > len(held) > 4 and _WAITS not in notes:
                notes.append(_WAITS)
            return reading.seconds + reading.lag_seconds - overhead

        if behaviour is Behaviour.WAITS:
            return self._timing(subject, ungated, "ungated events", [_WAITS])
        if strays:
            notes = [_STRAYS]
        return self._timing(
            subject, gated, "device-wide events" if strays else "gated events", notes
        )

    def _timing(
        self, subject: Subject, sample: Callable[[], float], method: str, notes: list[str]
    ) -> Timing:
        first_clock = conditions.sm_clock_mhz()
        samples, doubts = collect(lambda: max(sample(), 0.0), self._rule)
        now = conditions.read_conditions()
        synchronize()
        return Timing(
            samples=samples,
            host_seconds=subject.host_seconds,
            method=method,
            warnings=(*notes, *doubts, *conditions.warnings_about(first_clock, now)),
            cache=self._cache,
            sm_clock_mhz=now.sm_clock_mhz,
            memory_clock_mhz=now.memory_clock_mhz,
        )
