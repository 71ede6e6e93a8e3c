"""Sorting arrays into coarse classes, by the features of their values that change an op's time.

Nodes share a time only if their data are of the same classes. The classes are wide, so that like
layers of a network share one, and they are judged from a fixed sample of each array's elements.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator

import numpy as np

from ape.graph.protocols import ValueTrait
from apecore.api.arrays import is_dense

FEWEST_ELEMENTS = 32  # on fewer, the call itself outweighs any slow path

_RUNS, _RUN_LENGTH = 64, 32  # runs of neighbours, so that their order shows
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # its multiples don't line up with any length of row
_RAREST_SHARE = 1 / 256
_MOST = 0.75
_HUGE, _SATURATED, _NEAR_ZERO = 1e6, 20.0, 2.0**-27  # near where libm's short cuts begin
_MAGNITUDE_POWERS = np.array([-3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 20, 26, 40, 64, 128, 256])
_PREDICTABLE_SHARE = 1 / 8  # of neighbours on either side of zero


def value_class(array: np.ndarray, dtype: str, traits: Collection[ValueTrait]) -> str:
    """The features of the values that change a time, in words, or "". `dtype` is the `Layout`'s.

    Subnormals always count, since they slow even an addition.

    >>> value_class(np.array([1.0, 1e-310, np.inf, np.inf]), "float64", ["extremes"])
    '1/4 subnormal, 1/2 infinite'
    """
    if not array.size or array.dtype.kind not in "biufc":
        return ""
    values = _as_floats(_sample(array), dtype)
    features = list(_shares({"subnormal": _is_subnormal(values)}))
    for trait in traits:
        features += _FEATURES[trait](values)
    return ", ".join(features)


def _extremes(values: np.ndarray) -> Iterator[str]:
    size = np.abs(values)
    overflow = np.log(np.finfo(values.dtype).max)
    yield from _shares(
        {
            "past exp's range": (size > overflow) & (size <= _HUGE),
            "huge": (size > _HUGE) & np.isfinite(size),
            "infinite": np.isinf(size),
            "NaN": np.isnan(size),
        }
    )
    if np.mean(size > _SATURATED) > _MOST:
        yield "mostly large"
    if np.mean(size < _NEAR_ZERO) > _MOST:
        yield "mostly zero"


def _magnitude(values: np.ndarray) -> Iterator[str]:
    ordered = np.sort(np.abs(values))
    quartiles = ordered[[len(ordered) // 4, 3 * len(ordered) // 4]]
    bounds = [*(f"2^{power}" for power in _MAGNITUDE_POWERS), "inf"]
    low, high = np.searchsorted(2.0**_MAGNITUDE_POWERS, quartiles)
    yield f"quartiles under {bounds[low]} and {bounds[high]}"
    negative = np.mean(values < 0)
    if negative > 1 - _MOST:
        yield "mostly negative" if negative > _MOST else "of both signs"


def _order(values: np.ndarray) -> Iterator[str]:
    """Whether the values are sorted or seldom change sign, which makes branches predictable."""
    if len(values) < FEWEST_ELEMENTS:
        return
    earlier, later = values[:-1], values[1:]
    rises = np.mean(later > earlier), np.mean(later < earlier)
    if min(rises) < _PREDICTABLE_SHARE:
        yield "in order"
    elif np.mean((later > 0) != (earlier > 0)) < _PREDICTABLE_SHARE:
        yield "few changes of sign"


_FEATURES: dict[ValueTrait, Callable[[np.ndarray], Iterator[str]]] = {
    "extremes": _extremes,
    "magnitude": _magnitude,
    "order": _order,
}


def _shares(masks: dict[str, np.ndarray]) -> Iterator[str]:
    """Each kind of value that is not too rare to matter, with its share to a power of two."""
    for name, mask in masks.items():
        share = np.count_nonzero(mask) / mask.size
        if share >= _RAREST_SHARE:
            denominator = 2 ** round(-math.log2(share))
            yield f"1/{denominator} {name}" if denominator > 1 else f"all {name}"


def _is_subnormal(values: np.ndarray) -> np.ndarray:
    return np.asarray((values != 0) & (np.abs(values) < np.finfo(values.dtype).tiny))


def _as_floats(values: np.ndarray, dtype: str) -> np.ndarray:
    """The values in the precision that a CPU computes them in."""
    if dtype == "bfloat16":  # which NumPy holds as integers
        return (values.astype(np.uint32) << 16).view(np.float32)
    if values.dtype.kind == "c":
        return np.concatenate([values.real, values.imag])
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def _sample(array: np.ndarray) -> np.ndarray:
    array = np.asarray(array)
    if array.size <= _RUNS * _RUN_LENGTH:
        return array.ravel("K")
    dense = is_dense(array.shape, array.strides, array.itemsize)
    return (array.ravel("K") if dense else array.flat)[_positions(array.size)]


@functools.lru_cache(maxsize=64)
def _positions(size: int) -> np.ndarray:
    """One run in each of `_RUNS` equal parts of the array."""
    parts, part_size = np.arange(_RUNS), size // _RUNS
    offsets = (parts * _GOLDEN_RATIO % 1 * (part_size - _RUN_LENGTH)).astype(np.int64)
    starts = parts * size // _RUNS + offsets
    return np.asarray(starts[:, None] + np.arange(_RUN_LENGTH)).ravel()
