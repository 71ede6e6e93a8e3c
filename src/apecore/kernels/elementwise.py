"""Fused elementwise expressions over broadcast, strided device arrays."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, allocate
from apecore.errors import ArgumentError
from apecore.jit.elementwise_plan import plan, result_order
from apecore.jit.expression import Expression, Instruction, cast
from apecore.jit.launching import PLAN_CACHE_SIZE, KernelLaunch, Operand, OperandSpec, spec_of
from apecore.streams import current_stream
from apecore.strided import with_axes

MAX_OPERANDS = 128  # their pointers and strides must fit in a kernel's parameters


class Elementwise:
    """An expression as one kernel. A call launches it on the current stream, and gives outputs."""

    def __init__(self, expression: Expression) -> None:
        self._expression = expression
        self._dtypes = [np.dtype(expression.dtypes[number]) for number in expression.outputs]
        self._fresh_plan = functools.lru_cache(PLAN_CACHE_SIZE)(self._plan_with_outputs)
        self._plan = functools.lru_cache(PLAN_CACHE_SIZE)(self._plan_for)

    def __call__(self, *inputs: Operand) -> list[DeviceArray]:
        results, launch = self._fresh_plan(*map(spec_of, inputs))
        stream = current_stream()
        outputs = [allocate(shape, strides, dtype, stream) for shape, strides, dtype, _ in results]
        if launch:
            launch(stream, (*inputs, *outputs))
        return outputs

    def into(self, outputs: Sequence[DeviceArray], *inputs: Operand) -> None:
        """Write to arrays of any strides. An output may be an input, but not overlap one."""
        if launch := self._plan(*map(spec_of, (*inputs, *outputs))):
            launch(current_stream(), (*inputs, *outputs))

    def _plan_with_outputs(
        self, *inputs: OperandSpec
    ) -> tuple[list[OperandSpec], KernelLaunch | None]:
        shape = layout.broadcast_shape([array[0] for array in inputs])
        order = result_order(inputs, shape)
        results = [
            (shape, layout.dense_strides(shape, t.itemsize, order), t, 0) for t in self._dtypes
        ]
        return results, self._plan_for(*inputs, *results)

    def _plan_for(self, *arrays: OperandSpec) -> KernelLaunch | None:
        expected = [*map(np.dtype, self._expression.inputs), *self._dtypes]
        if (given := [array[2] for array in arrays]) != expected:
            raise ArgumentError(f"the expression takes dtypes {expected}, not {given}")
        shape = layout.broadcast_shape([array[0] for array in arrays])
        if any(array[0] != shape for array in arrays[-len(self._dtypes) :]):
            raise ArgumentError(f"every output must have shape {shape}")
        return plan(self._expression, arrays) if math.prod(shape) else None


def converted(array: DeviceArray, dtype: str) -> DeviceArray:
    """A copy of the array in this dtype, or the array itself if it has the dtype already."""
    return array if array.dtype == dtype else _cast(array.dtype, np.dtype(dtype))(array)[0]


def write(target: DeviceArray, source: Operand, *, add: bool = False) -> None:
    """`target[...] = source`, or `+=`, with NumPy's broadcasting and conversion."""
    dtypes = target.dtype, spec_of(source)[2]
    if isinstance(source, DeviceArray) and source.ndim > target.ndim:
        source = with_axes(source, range(source.ndim - target.ndim, source.ndim))
    elif isinstance(source, np.ndarray):
        source = source.reshape(())
    if add:
        _adder(*dtypes).into([target], target, source)
    else:
        _cast(*dtypes[::-1]).into([target], source)


@functools.cache
def _adder(target: np.dtype, source: np.dtype) -> Elementwise:
    instructions = (
        Instruction("add", (0, 1), np.result_type(target, source).name),
        Instruction("cast", (2,), target.name),
    )
    return Elementwise(Expression((target.name, source.name), instructions, (3,)))


@functools.cache
def _cast(source: np.dtype, target: np.dtype) -> Elementwise:
    return Elementwise(cast(source.name, target.name))
