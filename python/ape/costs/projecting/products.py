"""Plain matrix products: recognising one, and what a card's readings say of its time."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ape.costs.projecting.card import ProductShape
from ape.costs.projecting.regression import Features, Regression
from ape.costs.projecting.roofline import Roofline
from ape.graph.op_key import OpKey
from ape.graph.protocols import Work

HALF_DTYPES = ("bfloat16", "float16")  # tensor cores do both at one rate

_TILE_ROWS = 64
_MEAN_ERRORS_IN_INTERVAL = 2.0  # nine in ten normal errors are within this many times their mean
_ERROR_PER_DISTANCE = 0.1  # for a shape that is unlike any on the card


class Correction(NamedTuple):
    """The logarithm of a product's time over its roofline, and how far off that may be."""

    excess: float
    error: float


def shape_of(key: OpKey) -> ProductShape | None:
    """The shape of an op whose whole work is to multiply some rows by one matrix."""
    output = key.outputs[0] if key.outputs else None
    if not (key.work and key.work.flops and output and output.shape and output.size):
        return None
    m, n = output.size // output.shape[-1], output.shape[-1]
    k = round(key.work.flops / (2 * m * n))
    has_matrix = any(sorted(each.shape) == sorted((n, k)) for each in key.inputs)
    has_rows = any(each.size == m * k for each in key.inputs)
    return ProductShape(m, n, k) if k and has_matrix and has_rows else None


def half_work(shape: ProductShape, dtype: str = HALF_DTYPES[0]) -> Work:
    m, n, k = shape
    return Work(2 * (m * k + n * k + m * n), 2.0 * m * n * k, dtype)


def in_whole_tiles(work: Work, shape: ProductShape | None) -> Work:
    """Tensor cores work on whole tiles of rows, however few are in use."""
    if shape is None or work.dtype not in HALF_DTYPES:
        return work
    return replace(work, flops=work.flops * _tiled_rows(shape) / shape.m)


class ProductModel:
    """How far a GPU's 16-bit products are from its roofline, as a smooth function of shape."""

    def __init__(
        self, roofline: Roofline, seconds: Mapping[ProductShape, float], cold: bool
    ) -> None:
        self._roofline = roofline
        self._dtype = min(HALF_DTYPES, key=roofline.rate)
        excesses = [
            math.log(each / roofline.seconds(self._work(shape), cold))
            for shape, each in seconds.items()
        ]
        self._regression = Regression([self._point(shape) for shape in seconds], excesses)

    def correction(self, shape: ProductShape) -> Correction:
        excess, mean_error, distance = self._regression.at(self._point(shape))
        unlike = _ERROR_PER_DISTANCE * max(distance - 1, 0.0)
        return Correction(excess, math.hypot(_MEAN_ERRORS_IN_INTERVAL * mean_error, unlike))

    def _work(self, shape: ProductShape) -> Work:
        return in_whole_tiles(half_work(shape, self._dtype), shape)

    def _point(self, shape: ProductShape) -> Features:
        """Products behave alike if they have a like matrix, result and balance of the limits."""
        work, limits = self._work(shape), self._roofline
        balance = limits.arithmetic_seconds(work) / limits.memory_seconds(work, cold=True)
        m, n, k, rows = map(math.log2, (*shape, _tiled_rows(shape)))
        limit = (balance - 1) / (balance + 1)
        return 0.07 * m, 0.2 * n, 0.2 * k, 0.4 * (n + k), 0.15 * (rows + n), limit


def _tiled_rows(shape: ProductShape) -> int:
    return math.ceil(shape.m / _TILE_ROWS) * _TILE_ROWS
