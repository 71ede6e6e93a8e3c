"""Sums, products, extremes, logical reductions and argmax, over any axes of a fused expression."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, allocate
from apecore.devices import describe_device
from apecore.errors import ArgumentError
from apecore.jit.expression import Expression, Instruction, arithmetic_dtype, identity
from apecore.jit.launching import (
    PLAN_CACHE_SIZE,
    KernelLaunch,
    Operand,
    OperandSpec,
    Positions,
    spec_of,
)
from apecore.kernels.reduction_plan import ReductionLoop
from apecore.streams import current_stream


class Pass(NamedTuple):
    """One launch of a reduction, and the arrays to allocate for its outputs."""

    launch: KernelLaunch | None
    outputs: list[OperandSpec]


class Reduction:
    """A reduction by one of `COMBINERS`, or by "argmax", over `axes` or by default all axes.

    Call it on an array, or on the inputs of `of`, whose one output is then never stored. Elements
    are converted to `accumulator` and combined there. For argmax, `dtype` is the input's.
    """

    def __init__(
        self,
        operation: str,
        axes: Sequence[int] | None,
        dtype: str,
        accumulator: str | None = None,
        of: Expression | None = None,
        *,
        may_be_empty: bool = False,
    ) -> None:
        self._needs_an_element = operation in ("maximum", "minimum", "argmax") and not may_be_empty
        self._operation, self._axes, self._of = operation, axes, of
        self._dtype = np.dtype(dtype)
        self._accumulator = np.dtype(arithmetic_dtype(accumulator or dtype))
        self._passes = functools.lru_cache(PLAN_CACHE_SIZE)(
            lambda device, *inputs: self.plan(inputs, describe_device(device).multiprocessors)
        )

    def __call__(self, *inputs: Operand) -> DeviceArray:
        stream = current_stream()
        if self._operation == "argmax":
            inputs = (*inputs, None)  # type: ignore[arg-type]  # the positions need no pointer
        specs = (spec_of(operand) for operand in inputs if operand is not None)
        for launch, outputs in self._passes(stream.device, *specs):
            results = [
                allocate(shape, strides, dtype, stream) for shape, strides, dtype, _ in outputs
            ]
            if launch:
                launch(stream, (*inputs, *results))
            inputs = tuple(results)
        return results[-1]

    def plan(self, inputs: Sequence[OperandSpec], multiprocessors: int) -> list[Pass]:
        """One pass, or two if several blocks must share each result. It needs no GPU."""
        shape = layout.broadcast_shape([operand[0] for operand in inputs])
        axes = layout.normalised_axes(self._axes, len(shape))
        if self._needs_an_element and not all(shape[a] for a in axes):
            raise ArgumentError(f"an empty array has no {self._operation}")
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        result_shape = tuple(shape[axis] for axis in kept)
        if 0 in result_shape:
            return [Pass(None, self._outputs(result_shape, None, self._dtype))]
        expression = self._of or identity(inputs[0][2].name)
        if self._operation == "argmax":
            strides = dict(
                zip(axes, layout.dense_strides(tuple(shape[a] for a in axes), 1), strict=True)
            )
            inputs = [
                *inputs,
                spec_of(Positions(shape, tuple(strides.get(a, 0) for a in range(len(shape))))),
            ]
        first = ReductionLoop(inputs, axes, multiprocessors, may_split=math.prod(shape) > 0)
        results = self._outputs(result_shape, [kept.index(a) for a in first.kept_axes], self._dtype)
        if first.splits == 1:
            return [self._pass(first, expression, results)]
        partials = self._outputs((first.splits, first.results), None, self._accumulator)
        second = ReductionLoop(partials, [0], multiprocessors, may_split=False)
        return [
            self._pass(first, expression, partials),
            self._pass(second, identity(self._accumulator.name), results),
        ]

    def _outputs(
        self, shape: layout.Ints, order: list[int] | None, dtype: np.dtype
    ) -> list[OperandSpec]:
        dtypes = [dtype, np.dtype(np.int64)] if self._operation == "argmax" else [dtype]
        return [(shape, layout.dense_strides(shape, t.itemsize, order), t, 0) for t in dtypes]

    def _pass(
        self, loop: ReductionLoop, expression: Expression, outputs: list[OperandSpec]
    ) -> Pass:
        inputs, instructions, [value] = expression
        positions: tuple[int, ...] = ()
        if self._operation == "argmax":  # it has no `of`, and so no instructions to renumber
            inputs, positions = (*inputs, "int64"), (len(inputs),)
        instructions = (*instructions, Instruction("cast", (value,), self._accumulator.name))
        converted = Expression(
            inputs, instructions, (len(inputs) + len(instructions) - 1, *positions)
        )
        return Pass(loop.launch(self._operation, converted, outputs[0][2]), outputs)
