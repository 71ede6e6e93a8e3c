"""Timing code by the host's clock."""

import functools
import math
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from time import perf_counter

import numpy as np

from apecore.timer.stopping import Rule, collect
from apecore.timer.timing import Timing

RULE = Rule(
    tolerance=0.02,
    resolution_seconds=5e-8,
    min_samples=3,
    max_seconds=0.25,
    min_seconds=0.01,  # so that one hiccup can't cover every sample
)

_SAMPLE_SECONDS = 1e-4  # quicker calls are timed in batches, beside which the clock is negligible
_MAX_CALLS_PER_SAMPLE = 1000
_DEFAULT_CACHE_NBYTES = 64 << 20


def measure_cpu(
    fn: Callable[[], object],
    cache: str,
    setup: Callable[[], object] | None,
    min_samples: int,
    max_seconds: float,
) -> Timing:
    calls = 1

    def sample() -> float:
        if setup:
            setup()
        if cache == "cold":
            _eviction_buffer().sum()
        loop = repeat(None, calls)
        start = perf_counter()
        for _ in loop:
            fn()
        return (perf_counter() - start) / calls

    if cache == "hot" and not setup:
        seconds = sample()
        if seconds < max_seconds / 10:  # the first call may have had one-off work to do
            seconds = min(seconds, sample())
        calls = min(math.ceil(_SAMPLE_SECONDS / max(seconds, 1e-9)), _MAX_CALLS_PER_SAMPLE)
    samples, warnings = collect(sample, RULE.allowing(min_samples, max_seconds))
    return Timing(
        samples=samples,
        host_seconds=float(np.median(samples)),
        method="host clock",
        warnings=tuple(warnings),
        cache=cache,
    )


@functools.cache
def _eviction_buffer() -> np.ndarray:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(file.read_text().strip().removesuffix("K")) << 10 for file in files]
    return np.ones(2 * max(sizes, default=_DEFAULT_CACHE_NBYTES) // 8, np.int64)
