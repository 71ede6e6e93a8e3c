"""Tracing one call at a time, whichever streams, libraries and threads launch its work."""

import time
from collections.abc import Callable

from apecore.devices import synchronize
from apecore.native import cuda
from apecore.streams import current_stream, wait_for_every_stream
from apecore.timer.activities import Activity, TracedCall
from apecore.timer.cupti import TraceError, take_activities

_MARKER = "ape_trace_marker"  # in marker.cu
_LATE_LAUNCH_SECONDS = 2e-3
_ATTEMPTS = 3
# Fetching records takes CUPTI a third of a millisecond, so it is done once for several quick calls.
_CALLS_IN_A_BATCH, _QUICK_SECONDS = 5, 6e-3


class CallTracer:
    """Traces calls of `fn`, each after an untraced `prepare()`. CUPTI must be attached.

    A library may launch from a thread of its own after `fn` has returned. So the first call waits
    for late launches, and so does every call once one has recorded other work than that did.

    `may_batch` says that no other GPU work comes between the calls, not even from `prepare`.
    """

    def __init__(
        self, fn: Callable[[], object], prepare: Callable[[], object], *, may_batch: bool = False
    ) -> None:
        self._fn, self._prepare = fn, prepare
        self.used_another_gpu = False
        self._waits_for_late_launches = True
        start = time.perf_counter()
        [self.first] = self._complete_calls(1)
        self.first_wall_seconds = time.perf_counter() - start
        self._waits_for_late_launches = not self.first.counts
        is_quick = self.first_wall_seconds < _QUICK_SECONDS
        self._batch_calls = _CALLS_IN_A_BATCH if may_batch and is_quick else 1
        self._batch: list[TracedCall] = []

    def __call__(self) -> TracedCall:
        if not (self._batch or self._waits_for_late_launches):
            calls = self._complete_calls(self._batch_calls)
            if all(call.counts == self.first.counts for call in calls):
                self._batch = calls
            else:
                self._expect_late_launches()
        return (self._batch or self._complete_calls(1)).pop(0)

    def _complete_calls(self, count: int) -> list[TracedCall]:
        for _ in range(_ATTEMPTS):
            for _ in range(count):
                self._run()
            activities, lost = take_activities()
            if len(calls := self._split_at_markers(activities)) >= count and not lost:
                return calls[-count:]
            self._expect_late_launches()
        raise TraceError(f"CUPTI lost {lost} records" if lost else "CUPTI recorded nothing")

    def _split_at_markers(self, activities: list[Activity]) -> list[TracedCall]:
        """Work before the first marker is left out, as is that of other GPUs than the marker's."""
        calls: list[list[Activity]] = []
        device = None
        for activity in sorted(activities):
            if activity.name == _MARKER:
                calls.append([])
                device = activity.device
            elif activity.device == device:
                calls[-1].append(activity)
            elif calls:
                self.used_another_gpu = True
        return list(map(TracedCall, calls))

    def _run(self) -> None:
        self._prepare()
        cuda.launch_marker(current_stream().handle)
        synchronize()
        result = self._fn()
        if self._waits_for_late_launches:
            time.sleep(_LATE_LAUNCH_SECONDS)
        wait_for_every_stream()
        del result  # only now, since a library may drop work whose result is gone

    def _expect_late_launches(self) -> None:
        self._waits_for_late_launches = True
        time.sleep(_LATE_LAUNCH_SECONDS)  # for those of the last call
        synchronize()
