"""Whether two results differ by more than rounding."""

import torch

from ape.frontends.torch.tensors import dtype_name
from ape.graph.protocols import Data

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64}


def epsilon_of(dtype: torch.dtype | None) -> float:
    inexact = dtype is not None and (dtype.is_floating_point or dtype.is_complex)
    return float(torch.finfo(dtype).eps) if inexact else 0.0


def difference(actual: Data, expected: Data, epsilon: float) -> str | None:
    """`epsilon` is the coarsest rounding on the way, which a result's own dtype may not show."""
    if type(expected) in _NUMBERS and type(actual) is type(expected):
        actual, expected = (torch.tensor(n, dtype=_NUMBERS[type(n)]) for n in (actual, expected))
    if _kind(actual) != _kind(expected):
        return f"{_kind(actual)} for {_kind(expected)}"
    if not isinstance(expected, torch.Tensor):
        return None if actual == expected else f"{actual!r} for {expected!r}"
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    if own := epsilon_of(expected.dtype):
        return _inexact_difference(_widened(actual), _widened(expected), max(own, epsilon) ** 0.5)
    return _count(actual != expected)


def _inexact_difference(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float
) -> str | None:
    """Compare floats in two ways: each element's error, and the norm of all the errors.

    Sums cancel, so an element's tolerance is relative to the largest element. That alone would pass
    a small error in every element, which the norm catches.
    """
    if torch.equal(actual, expected):
        return None
    if not (actual.sum() + expected.sum()).isfinite():
        finite = actual.isfinite() & expected.isfinite()
        if fault := _count(~(finite | (actual == expected) | (actual.isnan() & expected.isnan()))):
            return fault
        actual, expected = actual.where(finite, 0), expected.where(finite, 0)
    scale = max(_largest(expected), torch.finfo(expected.dtype).tiny)
    errors = (actual - expected).div_(scale)  # so that their squares don't overflow
    if _largest(errors) > tolerance:
        return _count(errors.abs() > tolerance)
    error, size = float(errors.norm()), float((expected / scale).norm())
    if size and error > tolerance / 2 * size:
        return f"the elements are off by {error / size:.2%} overall"
    return None


def _largest(tensor: torch.Tensor) -> float:
    return max(abs(float(extreme)) for extreme in torch.aminmax(tensor))


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real if real.dtype is torch.float64 else real.float()


def _count(wrong: torch.Tensor) -> str | None:
    count = int(wrong.count_nonzero())
    return f"{count:,} of {wrong.numel():,} elements disagree" if count else None


def _kind(data: Data) -> str:
    if isinstance(data, torch.Tensor):
        return f"{dtype_name(data.dtype)} {tuple(data.shape)}"
    return type(data).__name__
