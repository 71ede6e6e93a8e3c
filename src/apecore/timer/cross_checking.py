"""Checking a time from events against the host's clock.

Where a process has some 40 streams, even events for the whole context miss work on some of them.
Waiting for the device misses none.
"""

from time import perf_counter

from apecore.devices import synchronize
from apecore.streams import current_stream
from apecore.timer.sampling import Request
from apecore.timer.timing import Timing

_BATCH_SECONDS, _MAX_CALLS = 5e-4, 12  # several calls make even a short kernel stand out
_TOLERANCE, _WAITING_SECONDS = 0.05, 2.5e-5  # the second covers a launch's and a wait's latency
_ATTEMPTS = 3  # a pause on a busy host can make one attempt fail


def may_miss_work(request: Request, timing: Timing) -> bool:
    """Whether the device stays busy for longer than the timing explains."""
    fitting = int(_BATCH_SECONDS / max(timing.seconds, timing.host_seconds)) + 1
    calls = 1 if request.needs_preparing else min(fitting, _MAX_CALLS)
    explained_seconds = calls * timing.seconds * (1 + _TOLERANCE) + _WAITING_SECONDS
    with request.on_stream():
        for _ in range(_ATTEMPTS):
            request.prepare(current_stream())
            synchronize()
            for _ in range(calls):
                request.fn()
            start = perf_counter()
            synchronize()
            if perf_counter() - start <= explained_seconds:
                return False
    return True
