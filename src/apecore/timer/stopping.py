"""The sampling loop, and its rules for ending the warm-up and the sampling. It needs no GPU."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

_WARM_UP_WINDOW = 3
_WARM_UP_SHARE = 0.3  # of `max_seconds`
_MIN_SAMPLES_FOR_AN_INTERVAL = 7
_NOISY = 5  # times the tolerance; a smaller uncertainty shows in the spread, with no warning

Sample = TypeVar("Sample")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """When sampling stops: once the median has converged, or at `max_samples` or `max_seconds`.

    The median has converged when it is known to within the fraction `tolerance`, or to within
    `resolution_seconds`. `min_samples` outranks every limit.
    """

    tolerance: float
    resolution_seconds: float
    min_samples: int
    max_seconds: float
    min_seconds: float = 0.0
    max_samples: int = 2000
    warm_up: bool = True
    spent_seconds: float = 0.0  # on earlier calls, which count towards the warm-up and the limits

    @classmethod
    def fixed(cls, count: int, *, max_seconds: float = math.inf, min_samples: int = 1) -> "Rule":
        """Take `count` samples, or fewer if time runs out, with no warm-up and no warnings."""
        return cls(
            tolerance=0.0,
            resolution_seconds=math.inf,
            min_samples=min_samples,
            max_samples=count,
            min_seconds=max_seconds,
            max_seconds=max_seconds,
            warm_up=False,
        )

    def allowing(self, min_samples: int, max_seconds: float) -> "Rule":
        """This rule with a caller's limits."""
        least = min(self.min_seconds, max_seconds)
        return replace(self, min_samples=min_samples, max_seconds=max_seconds, min_seconds=least)

    def allowed_error(self, seconds: float) -> float:
        return max(self.tolerance * seconds, self.resolution_seconds)


def collect(
    sample: Callable[[], Sample],
    rule: Rule,
    clock: Callable[[], float] = time.perf_counter,
    *,
    key: Callable[[Any], float] = float,
) -> tuple[tuple[Sample, ...], list[str]]:
    """Call `sample` until `rule` says to stop. Return the samples after the warm-up, and warnings.

    If a sample is a record or a row of times, `key` gives the seconds that the rule judges.

    >>> collect(lambda: (1.0, 2.0), Rule.fixed(2), key=sum)
    (((1.0, 2.0), (1.0, 2.0)), [])
    """
    start, warm_up_seconds = clock() - rule.spent_seconds, _WARM_UP_SHARE * rule.max_seconds
    if rule.warm_up and rule.spent_seconds < warm_up_seconds:
        readings = [key(sample())]
        while not is_warm(readings, rule) and clock() - start < warm_up_seconds:
            readings.append(key(sample()))
    samples: list[Sample] = []
    times: list[float] = []
    next_check = max(_MIN_SAMPLES_FOR_AN_INTERVAL, rule.min_samples)
    while True:
        samples.append(sample())
        times.append(key(samples[-1]))
        elapsed = clock() - start
        if len(times) < rule.min_samples:
            continue
        if elapsed >= rule.max_seconds or len(times) >= rule.max_samples:
            break
        if len(times) >= next_check and elapsed >= rule.min_seconds:
            if uncertainty(times) <= rule.allowed_error(statistics.median(times)):
                break
            next_check = len(times) + 1 + len(times) // 8  # each check sorts
    return tuple(samples), sample_warnings(times, rule)


def is_warm(readings: Sequence[float], rule: Rule) -> bool:
    """Whether the readings have stopped falling: the latest are little below the earlier ones."""
    if len(readings) < _WARM_UP_WINDOW:
        return False
    window = min(_WARM_UP_WINDOW, len(readings) // 2 + 1)
    earlier, recent = min(readings[:-window] or readings[:1]), min(readings[-window:])
    return earlier - recent <= 2 * rule.allowed_error(recent)


def uncertainty(samples: Sequence[float]) -> float:
    """How far the true median may be from the samples' median, with 95% confidence.

    The interval comes from order statistics, so it assumes nothing about the distribution.
    """
    ordered, count = sorted(samples), len(samples)
    outside = max(math.floor((count - 1.96 * math.sqrt(count)) / 2) - 1, 0)
    median = statistics.median(ordered)
    return max(median - ordered[outside], ordered[-1 - outside] - median)


def sample_warnings(samples: Sequence[float], rule: Rule) -> list[str]:
    """A warning if the samples are far noisier than the rule asks for, or if they drift."""
    median = statistics.median(samples)
    limit = _NOISY * rule.allowed_error(median)
    if uncertainty(samples) > limit:
        return [f"noisy: the median is uncertain by more than {_NOISY * rule.tolerance:.0%}"]
    third = len(samples) // 3
    if third >= _WARM_UP_WINDOW:
        first, last = statistics.median(samples[:third]), statistics.median(samples[-third:])
        if abs(last - first) > 2 * limit:
            return ["the time drifted while it was being measured"]
    return []
