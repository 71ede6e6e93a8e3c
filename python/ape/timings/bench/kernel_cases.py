"""The twelve cases by which ape's kernels are judged. Each takes two matrices of one shape."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.special

from apecore import DeviceArray
from apecore.api.arrays import copy_of
from apecore.api.kernels import (
    Elementwise,
    Expression,
    Instruction,
    Reduction,
    constant,
    running_total,
    softmax,
)


@dataclass(frozen=True)
class Case:
    passes: int  # how many matrices' worth of bytes must move
    run: Callable[[DeviceArray, DeviceArray], DeviceArray]
    reference: Callable[[np.ndarray, np.ndarray], Any]


def kernel_cases(dtype: str) -> dict[str, Case]:
    """Sums accumulate in float64, as PyTensor's do. In "a + b.T", b has the transposed shape."""
    add = Elementwise(Expression((dtype, dtype), (Instruction("add", (0, 1), dtype),), (2,)))
    five_steps = (
        constant(np.dtype(dtype).type(1)),
        Instruction("mul", (0, 1), dtype),
        Instruction("add", (3, 2), dtype),
        Instruction("tanh", (4,), dtype),
        Instruction("mul", (5, 0), dtype),
        Instruction("sub", (6, 1), dtype),
    )
    fused = Elementwise(Expression((dtype, dtype), five_steps, (7,)))
    argmax = Reduction("argmax", [1], dtype)

    def total(axis: int | None) -> Case:
        kernel = Reduction("add", None if axis is None else [axis], dtype, "float64")
        return Case(1, lambda a, _: kernel(a), lambda a, _: a.sum(axis, "f8").astype(dtype))

    return {
        "add": Case(3, lambda a, b: add(a, b)[0], np.add),
        "add a row": Case(2, lambda a, b: add(a, b[0])[0], lambda a, b: a + b[0]),
        "a + b.T": Case(
            3,
            lambda a, b: add(a, b.reshape(a.shape[::-1]).T)[0],
            lambda a, b: a + b.reshape(a.shape[::-1]).T,
        ),
        "5 ops fused": Case(
            3, lambda a, b: fused(a, b)[0], lambda a, b: np.tanh(a * b + 1) * a - b
        ),
        "transpose": Case(2, lambda a, _: copy_of(a.T, "C"), lambda a, _: a.T),
        "sum": total(None),
        "sum axis 0": total(0),
        "sum axis 1": total(1),
        "argmax axis 1": Case(1, lambda a, _: argmax(a), lambda a, _: a.argmax(1)),
        "cumsum flat": Case(
            2,
            lambda a, _: running_total("add", a.reshape(-1), 0, a.dtype),
            lambda a, _: a.cumsum(dtype="f8").astype(dtype),
        ),
        "cumsum axis 0": Case(
            2,
            lambda a, _: running_total("add", a, 0, a.dtype),
            lambda a, _: a.cumsum(0, "f8").astype(dtype),
        ),
        "softmax axis 1": Case(
            2, lambda a, _: softmax(a, [1], log=False), lambda a, _: scipy.special.softmax(a, 1)
        ),
    }
