"""Whether a time has changed. These rules see only numbers.

A spread comes from one process's samples, taken within milliseconds. They are not independent, and
say nothing of the next process, so a median's standard error would call nearly everything a change.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

TimeKind = Literal["cpu", "device", "launch", "link"]
Verdict = Literal["lost", "slower", "faster", "gained", "noisy", "same"]

_FEWEST_FOR_A_SPREAD = 5  # the quartiles of fewer samples lie too close together
_FEWEST_FOR_A_DRIFT = 5
_RANGE_OVER_HALF = 5  # how much wider than their closest half the rows of one host may lie
_DISTURBED_DRIFT = 0.25
_GREATEST_DRIFT = 1.5  # a neighbour on the same core can more than halve its speed
_MINOR_SHARE = 0.02  # a node is minor if it has less than this of its machine's time
_MINOR_DRIFTS = 3  # of a graph's many minor nodes, one nearly always strays further
_SAME_CHANGE = 0.05  # a time is the same if it moved by less than this,
_SAME_MARGINS = 0.2  # and the two spreads come to no more than this


@dataclass(frozen=True)
class _NoiseFloor:
    """How far two processes disagree on the same work, however small their spreads."""

    resolution_seconds: float
    usual_share: float
    warned_share: float  # if a time has a warning, or the two were taken by different methods


_FLOORS: dict[TimeKind, _NoiseFloor] = {
    "device": _NoiseFloor(2e-7, 0.01, 0.05),
    "cpu": _NoiseFloor(1e-6, 0.05, 0.08),
    "link": _NoiseFloor(5e-6, 0.05, 0.25),
    "launch": _NoiseFloor(5e-6, 0.15, 0.25),  # no spread is recorded for these
}


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One time from one profile, with what is known of its quality."""

    seconds: float
    spread_seconds: float
    samples: int
    method: str
    warned: bool
    cached: bool
    contended: bool = False  # other work competed for the machine, so the true time may be less

    @property
    def margin_seconds(self) -> float:
        return self.spread_seconds * (1 if self.samples >= _FEWEST_FOR_A_SPREAD else 2)


def drift(pairs: Iterable[tuple[Reading, Reading]]) -> float:
    """How much a host's rows disagree about their change, leaving out a tenth at each end.

    Slow nodes don't count if half of the rows agree closely, nor does a slowdown that all share.
    A disturbed host moves every row by another amount, though each one's samples may agree.

    >>> def moved(*ratios):
    ...     at = lambda t: Reading(
    ...         seconds=t, spread_seconds=0, samples=9, method="", warned=False, cached=False
    ...     )
    ...     return drift((at(1), at(ratio)) for ratio in ratios)
    >>> moved(1, 1, 1, 1.5, 9), moved(2, 2, 2, 2, 2), moved(0.9, 1, 1.2, 1.5, 1.6)
    (0.0, 0.0, 0.5)
    """
    times = ((old.seconds, new.seconds) for old, new in pairs)
    ratios = sorted(new / old for old, new in times if 0 < old < math.inf and 0 < new < math.inf)
    if len(ratios) < _FEWEST_FOR_A_DRIFT:
        return 0.0
    outliers = max(len(ratios) // 10, 1)
    low, high = ratios[outliers], ratios[-1 - outliers]
    half = (len(ratios) - 1) // 2
    closest = min(last / first for first, last in zip(ratios, ratios[half:], strict=False))
    share = min(high / low - 1, _RANGE_OVER_HALF * (closest - 1))
    if share > _DISTURBED_DRIFT:  # then what they share is suspect too
        share = max(high, 1) / min(low, 1) - 1
    return min(share, _GREATEST_DRIFT)


def noise_seconds(
    old: Reading, new: Reading, kind: TimeKind, drift_share: float = 0.0, weight: float = 1.0
) -> float:
    """The largest difference that is no evidence of a change.

    `weight` is the share of the machine's time that the reading stands for.
    """
    floor = _FLOORS[kind]
    if weight < _MINOR_SHARE:
        drift_share = min(_MINOR_DRIFTS * drift_share, _GREATEST_DRIFT)
    warned = old.warned or new.warned or old.method != new.method
    least_share = floor.warned_share if warned else floor.usual_share
    quicker = min(old.seconds, new.seconds)
    scatter = old.margin_seconds + new.margin_seconds + drift_share * quicker
    if kind != "device" and new.contended and new.seconds > old.seconds:
        scatter = max(scatter, _GREATEST_DRIFT * quicker)
    if old.contended and old.seconds < math.inf:  # no gain over it can be believed
        scatter = max(scatter, old.seconds - new.seconds)
    return max(scatter, least_share * quicker, floor.resolution_seconds)


def replacement_noise_seconds(
    old: Reading, new: Reading, kind: TimeKind, drift_share: float
) -> float:
    """The noise in replacing some nodes by others. Nodes that replace none surely add time."""
    replaced = min(old.seconds, new.seconds)
    return min(noise_seconds(old, new, kind, drift_share), _GREATEST_DRIFT * replaced)


def verdict(old: Reading, new: Reading, noise: float, kind: TimeKind) -> Verdict:
    if math.isinf(old.seconds) or math.isinf(new.seconds):
        return "lost" if math.isinf(new.seconds) else "gained"
    change, floor = new.seconds - old.seconds, _FLOORS[kind]
    if abs(change) > noise:
        return "slower" if change > 0 else "faster"
    margins = old.margin_seconds + new.margin_seconds
    leeway = _SAME_MARGINS * old.seconds
    steady = abs(change) <= max(_SAME_CHANGE * old.seconds, min(leeway, floor.resolution_seconds))
    clear = margins <= max(leeway, floor.resolution_seconds)
    return "same" if steady and clear else "noisy"


def total_verdict(old_seconds: float, new_seconds: float, clear_change_seconds: float) -> Verdict:
    """The verdict on a sum of times, given its change without the parts that may be noise."""
    if clear_change_seconds:
        return "slower" if clear_change_seconds > 0 else "faster"
    return "same" if abs(new_seconds - old_seconds) <= _SAME_CHANGE * old_seconds else "noisy"
