"""Noticing that other work competed with a measurement, and measuring again within a budget."""

import functools
import time
import uuid
from collections.abc import Callable
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from ape.costs.records import Flag
from ape.timings.gpu_load import gpu_is_busy
from ape.workers import host_load

T = TypeVar("T")

RETRY_SECONDS = 5.0  # for each worker process, over a whole profile

_MOST_RETRIES = 2
_PAUSE_SECONDS = 0.05


class Checked(NamedTuple, Generic[T]):
    """A measurement's result, with a warning for each kind of contention that it met."""

    result: T
    warnings: tuple[str, ...]

    @property
    def flags(self) -> tuple[Flag, ...]:
        """For the record that holds the result. The cost database keeps none that is flagged."""
        return ("contended",) if self.warnings else ()


class ContentionGuard:
    """Watches the measurements of one profile. Send it to the worker that measures.

    All the copies that reach one process draw on one budget of `retry_seconds`.
    """

    def __init__(self, retry_seconds: float = RETRY_SECONDS) -> None:
        self._retry_seconds = retry_seconds
        self._enabled = host_load.is_watched()
        self._id = uuid.uuid4().hex

    def measure(
        self,
        measurement: Callable[[], T],
        sample_seconds: Callable[[Any], float] = attrgetter("seconds"),
        *,
        on_gpu: bool = False,
    ) -> Checked[T]:
        """Call `measurement`, and again if it met contention. Failing that, give the quickest.

        `sample_seconds(result)` is how long one sample kept the host busy. With `on_gpu`, the
        current GPU is watched too.
        """
        watched = functools.partial(self.watch, measurement, sample_seconds, on_gpu=on_gpu)
        spent, start = _retries_of(self._id), time.perf_counter()
        tries = [watched()]
        needed = time.perf_counter() - start + _PAUSE_SECONDS
        while tries[-1].warnings:
            if len(tries) > _MOST_RETRIES or spent.seconds + needed > self._retry_seconds:
                return min(tries, key=lambda each: sample_seconds(each.result))
            start = time.perf_counter()
            time.sleep(_PAUSE_SECONDS)
            tries.append(watched())
            spent.seconds += time.perf_counter() - start
        return tries[-1]

    def watch(
        self,
        measurement: Callable[[], T],
        sample_seconds: Callable[[Any], float] = attrgetter("seconds"),
        *,
        on_gpu: bool = False,
    ) -> Checked[T]:
        """As `measure`, with no second try: for work that can't be repeated by one side alone."""
        if not self._enabled:
            return Checked(measurement(), ())
        shared_gpu = on_gpu and gpu_is_busy()
        before = host_load.read_counters()
        result = measurement()
        warnings = host_load.warnings(before, host_load.read_counters(), sample_seconds(result))
        if shared_gpu or (on_gpu and gpu_is_busy()):
            warnings.append("the GPU was busy with another process's work")
        return Checked(result, tuple(warnings))


class _Retries:
    seconds = 0.0


@functools.lru_cache(maxsize=16)
def _retries_of(guard_id: str) -> _Retries:
    """The time that this process has spent on retries for a guard and its copies."""
    return _Retries()
