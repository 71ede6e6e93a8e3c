"""The settings that a sweep covers."""

import contextlib
import math
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from numbers import Integral, Real
from typing import Any, cast

from ape.errors import InputError
from ape.graph.settings import Setting, format_setting
from ape.limits import MAX_SWEEP_POINTS, check_limit

Settings = dict[str, Setting]
Grid = Mapping[str, Sequence[Setting]]  # the values of each setting


def is_numeric(values: Sequence[Setting]) -> bool:
    """Whether there is anything between the values. Those of any other setting are categories."""
    return all(type(value) in (int, float) for value in values)


def numbers(values: Sequence[Setting]) -> Sequence[float]:
    return cast(Sequence[float], values)


def numeric_names(grid: Grid) -> list[str]:
    """The settings that have several values, all of them numbers."""
    return [name for name, values in grid.items() if len(values) > 1 and is_numeric(values)]


def combinations(grid: Grid) -> Iterator[Settings]:
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def check_grid(grid: Grid) -> None:
    if not grid:
        raise InputError("a sweep needs a setting and its values, as in --set batch=1,4,16")
    for name, values in grid.items():
        if not values:
            raise InputError(f"the setting {name} has no values")
        seen = set()
        for value in values:
            if isinstance(value, int | float) and not abs(value) < 2**63:
                raise InputError(f"the setting {name} can't be {reprlib.repr(value)}")
            if value in seen:
                raise InputError(f"the setting {name} has the value {format_setting(value)} twice")
            seen.add(value)
    check_limit(math.prod(map(len, grid.values())), MAX_SWEEP_POINTS, "combinations of settings")


def value_within(name: str, values: Sequence[Setting], given: Any) -> Setting:
    """What `given`, which may be text, means for a setting. It must lie within `values`."""
    if not is_numeric(values):
        text = format_setting(given)
        for value in values:
            is_text = isinstance(value, str)
            if given == value or format_setting(value) == (text if is_text else text.lower()):
                return value
        listed = " or ".join(map(format_setting, values))
        raise InputError(f"the sweep has {name}={listed}, not {reprlib.repr(given)}")
    number, whole = given, all(type(value) is int for value in values)
    if isinstance(given, str):
        for kind in (float, int):
            with contextlib.suppress(ValueError):
                number = kind(given)
    if isinstance(number, bool) or not isinstance(number, Real) or number != number:
        raise InputError(f"the setting {name} must be a number, not {reprlib.repr(given)}")
    number = int(number) if isinstance(number, Integral) else float(number)
    low, high = min(numbers(values)), max(numbers(values))
    if not low <= number <= high:
        span = f"only {name}={low}" if low == high else f"{name} from {low} to {high}"
        raise InputError(
            f"{name}={reprlib.repr(number)} is outside the sweep, which has {span}; "
            "ape doesn't extrapolate, so sweep a wider range"
        )
    if whole and number != int(number):
        raise InputError(f"the setting {name} must be a whole number, not {number}")
    return int(number) if whole else number


def middle(low: float, high: float) -> float | None:
    """A round value near the geometric middle. None between whole numbers that have none.

    >>> middle(128, 1024), middle(128, 256), middle(1, 4), middle(96, 100), middle(3, 4)
    (384, 192, 2, 98, None)
    """
    centre = math.sqrt(low * high) if low > 0 else (low + high) / 2
    if isinstance(low, float) or isinstance(high, float):
        rounded = float(f"{centre:.3g}")
        return rounded if low < rounded < high else None
    # A model may need a multiple of something, which then divides both ends.
    step = math.gcd(low, high)
    if high - low == step:
        step = next((step // factor for factor in (2, 3, 5) if step % factor == 0), 1)
    return (
        min(max(round(centre / step) * step, low + step), high - step) if high - low > 1 else None
    )
