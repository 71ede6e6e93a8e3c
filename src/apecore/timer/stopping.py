"""When to stop warming up, and when to stop sampling. These rules see only numbers."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

_WARM_UP_WINDOW = 3
_WARM_UP_SHARE = 0.3  # of the time allowed
_FEWEST_FOR_AN_INTERVAL = 7
_MOST_SAMPLES = 2000
_DOUBTFUL = 5  # times the tolerance; between that and the tolerance, the spread says enough


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The median has converged when it is known to within `tolerance` of it, or `resolution`."""

    tolerance: float
    resolution_seconds: float
    min_samples: int
    max_seconds: float
    min_seconds: float = 0.0

    def allowing(self, min_samples: int, max_seconds: float) -> "Rule":
        least = min(self.min_seconds, max_seconds)
        return replace(self, min_samples=min_samples, max_seconds=max_seconds, min_seconds=least)

    def allowance(self, seconds: float) -> float:
        return max(self.tolerance * seconds, self.resolution_seconds)


def uncertainty(samples: Sequence[float]) -> float:
    """How far the true median may be from the samples', with 95% confidence.

    The interval comes from order statistics, so it assumes nothing about the distribution.
    """
    ordered, count = sorted(samples), len(samples)
    outside = max(math.floor((count - 1.96 * math.sqrt(count)) / 2) - 1, 0)
    median = statistics.median(ordered)
    return max(median - ordered[outside], ordered[-1 - outside] - median)


def is_warm(readings: Sequence[float], rule: Rule) -> bool:
    """Whether the readings have stopped falling: the last beat the ones before by little."""
    if len(readings) < _WARM_UP_WINDOW:
        return False
    window = min(_WARM_UP_WINDOW, len(readings) // 2 + 1)
    earlier, recent = min(readings[:-window] or readings[:1]), min(readings[-window:])
    return earlier - recent <= 2 * rule.allowance(recent)


def collect(
    sample: Callable[[], float], rule: Rule, clock: Callable[[], float] = time.perf_counter
) -> tuple[tuple[float, ...], list[str]]:
    """Warm up, then sample. Return every sample after the warm-up, and warnings about them."""
    start = clock()
    readings = [sample()]
    while not is_warm(readings, rule) and clock() - start < _WARM_UP_SHARE * rule.max_seconds:
        readings.append(sample())
    samples: list[float] = []
    next_check = max(_FEWEST_FOR_AN_INTERVAL, rule.min_samples)
    while True:
        samples.append(sample())
        elapsed = clock() - start
        if len(samples) < rule.min_samples:
            continue
        if elapsed >= rule.max_seconds or len(samples) >= _MOST_SAMPLES:
            break
        if len(samples) >= next_check and elapsed >= rule.min_seconds:
            if uncertainty(samples) <= rule.allowance(statistics.median(samples)):
                break
            next_check = len(samples) + 1 + len(samples) // 8  # each check sorts
    return tuple(samples), sample_warnings(samples, rule)


def sample_warnings(samples: Sequence[float], rule: Rule) -> list[str]:
    median = statistics.median(samples)
    limit = _DOUBTFUL * rule.allowance(median)
    if uncertainty(samples) > limit:
        return [f"noisy: the median is uncertain by more than {_DOUBTFUL * rule.tolerance:.0%}"]
    third = len(samples) // 3
    if third >= _WARM_UP_WINDOW:
        first, last = statistics.median(samples[:third]), statistics.median(samples[-third:])
        if abs(last - first) > 2 * limit:
            return ["the time drifted while it was being measured"]
    return []
