"""The products that a card holds: spread evenly over the shapes of real models' layers."""

from collections.abc import Iterator
from itertools import count, islice

from ape.costs.curves import Points, interpolate
from ape.costs.projecting.card import ProductShape
from ape.costs.projecting.products import half_work

SHAPE_COUNT = 295  # with one large product in each of five dtypes, that makes 300

# The power of 2 that each share of the lengths is below.
_ROWS = ((0, 0), (0.25, 5), (0.9, 12.5), (1, 15))
_WIDTHS = ((0, 7), (0.08, 10), (0.85, 14), (1, 16.5))
_WIDTH_STEP = 128
_MOST_FLOPS, _MOST_NBYTES = 4e12, 768 << 20  # so that a small GPU is done within a minute


def card_shapes() -> list[ProductShape]:
    """They follow a Halton sequence, so the first few are as evenly spread as the whole."""
    return list(islice(filter(_is_affordable, _halton_shapes()), SHAPE_COUNT))


def _halton_shapes() -> Iterator[ProductShape]:
    for index in count(1):
        n, k = (_length(_WIDTHS, _van_der_corput(index, base), _WIDTH_STEP) for base in (3, 5))
        yield ProductShape(_length(_ROWS, _van_der_corput(index, 2), 1), n, k)


def _is_affordable(shape: ProductShape) -> bool:
    work = half_work(shape)
    return work.flops <= _MOST_FLOPS and work.nbytes <= _MOST_NBYTES


def _length(powers: Points, share: float, step: int) -> int:
    return step * round(2 ** interpolate(powers, share) / step)


def _van_der_corput(index: int, base: int) -> float:
    """The index's digits, mirrored behind the point.

    >>> [_van_der_corput(index, 2) for index in (1, 2, 3, 4)]
    [0.5, 0.25, 0.75, 0.125]
    """
    rest, digit = divmod(index, base)
    return (digit + _van_der_corput(rest, base)) / base if index else 0.0
