"""Timing GPU work by CUPTI's record of each kernel and copy."""

import statistics
from dataclasses import replace
from operator import attrgetter
from time import perf_counter

from apecore.devices import synchronize
from apecore.errors import ArgumentError
from apecore.streams import current_stream
from apecore.timer import cupti
from apecore.timer.activities import TracedCall, typical_kernels
from apecore.timer.sampling import Request
from apecore.timer.stopping import Rule, collect
from apecore.timer.timing import Kernel, Timing
from apecore.timer.tracing import CallTracer

TRACE = "trace"  # a value of `Timing.method`

_RULE = Rule(tolerance=0.01, resolution_seconds=1e-7, min_samples=3, max_seconds=0.25)
_HOST_RULE = Rule.fixed(20, max_seconds=1e-3)
_CALLS_TO_PROVE_NO_WORK = 3


def time_by_trace(request: Request) -> Timing:
    """Raises `TraceError` if CUPTI is missing or taken, or loses records."""
    with request.on_stream():
        host_seconds = _host_seconds(request)
        with cupti.attached():
            tracer = _tracer(request)
            if _launches_nothing(tracer):
                return request.no_work(_CALLS_TO_PROVE_NO_WORK, host_seconds)
            rule = replace(_RULE, spent_seconds=host_seconds + tracer.first_wall_seconds)
            sampled = request.sampled(tracer, TRACE, rule, key=attrgetter("busy_seconds"))
    calls, timing = sampled.samples, sampled.timing
    if not timing.seconds:
        raise ArgumentError(
            "only some calls launched GPU work, so they have no typical time; "
            "make each call do the same, with setup= if need be"
        )
    return replace(
        timing,
        host_seconds=host_seconds,
        span_seconds=statistics.median(call.span_seconds for call in calls),
        kernels=typical_kernels(calls),
        warnings=(*_warnings(tracer, calls), *timing.warnings),
    )


def kernels_by_trace(request: Request) -> tuple[Kernel, ...]:
    """The kernels of one call of a function that has run before."""
    with request.on_stream(), cupti.attached():
        return typical_kernels([_tracer(request).first])


def _tracer(request: Request) -> CallTracer:
    may_batch = not (request.needs_preparing or request.loading_seconds)
    return CallTracer(request.fn, lambda: request.prepare(current_stream()), may_batch=may_batch)


def _host_seconds(request: Request) -> float:
    """The call's time on the host, taken before CUPTI slows its launches."""

    def sample() -> float:
        request.prepare(current_stream())
        synchronize()
        start = perf_counter()
        request.fn()
        return perf_counter() - start

    sample()  # the first call may compile or allocate
    return statistics.median_low(collect(sample, _HOST_RULE)[0])


def _launches_nothing(tracer: CallTracer) -> bool:
    if tracer.first.counts or any(tracer().counts for _ in range(_CALLS_TO_PROVE_NO_WORK - 1)):
        return False
    if tracer.used_another_gpu:
        raise ArgumentError("all the call's work ran on another GPU; name that one with device=")
    return True


def _warnings(tracer: CallTracer, calls: tuple[TracedCall, ...]) -> list[str]:
    warnings = []
    if tracer.used_another_gpu:
        warnings.append("the call also ran work on another GPU, which this time leaves out")
    if any(call.counts != calls[0].counts for call in calls):
        warnings.append("the calls did not all launch the same kernels")
    return warnings
