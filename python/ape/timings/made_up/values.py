"""The numbers that made-up arrays hold. The same request always gives the same numbers.

They are random, because a GPU multiplies zeros with less power and so at a higher clock. They are
near 1 in size, because activations take short cuts for huge values.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from ape.graph.protocols import ArrayBackend, Data, Layout, Range
from ape.timings.made_up.outline import is_float

# Floats are normal at first. If an op refuses those or gives NaN, they are drawn from these.
FALLBACK_RANGES: tuple[Range, ...] = ((0.05, 0.95), (1.05, 2.0))

_PERIOD = 262_139  # a prime, so that the rows of a longer array still differ
_INTEGERS = (1, 100)  # any dtype holds these, and they can be divided by


@dataclass(frozen=True)
class Recipe:
    """All that decides a made-up array."""

    layout: Layout
    seed: int = 0
    bounds: Range | None = None  # of uniform values; the upper one is left out
    is_weight: bool = False  # scaled so that a product with it keeps the other factor's size

    def make(self, arrays: ArrayBackend, on_gpu: bool = False) -> Data:
        return arrays.tiled(self._block(), self.layout, on_gpu)

    def _block(self) -> np.ndarray:
        layout, random = self.layout, np.random.default_rng(self.seed)
        count = _PERIOD if layout.size > _PERIOD or not _is_dense(layout) else max(layout.size, 1)
        if not is_float(layout):
            low, high = self.bounds or ((0, 2) if layout.dtype == "bool" else _INTEGERS)
            return random.integers(int(low), int(high), count)
        if self.bounds:
            return random.uniform(*self.bounds, count)
        is_scaled = self.is_weight and layout.size and layout.shape
        fan_in = layout.size / layout.shape[0] if is_scaled else 1
        return np.asarray(_normal(self.seed)[:count] / math.sqrt(fan_in))


@functools.lru_cache(maxsize=8)
def _normal(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(_PERIOD, np.float32)


def _is_dense(layout: Layout) -> bool:
    """Whether no more than `nbytes` lie between its first element and its last."""
    axes = zip(layout.shape, layout.strides, strict=True)
    return sum((length - 1) * abs(stride) for length, stride in axes) < layout.nbytes
