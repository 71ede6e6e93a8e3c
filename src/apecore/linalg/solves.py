"""Linear systems, singly or in stacks. A singular one gives NaN, and the host never waits.

A right-hand side with one axis fewer than its matrix is a vector.
"""

import functools
from collections.abc import Callable

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, device_array
from apecore.errors import ArgumentError
from apecore.jit.expression import Expression, Instruction, constant
from apecore.kernels.creation import eye
from apecore.kernels.elementwise import Elementwise
from apecore.linalg.factors import depth_in_triangle, lu_in_place
from apecore.linalg.handles import LOWER, ONE, PLAIN, UPPER, column_major, common_dtype, handle
from apecore.linalg.stacks import (
    address_table,
    addresses,
    count_of,
    is_batched,
    nan_if_singular,
    stacked,
)
from apecore.streams import current_stream
from apecore.strided import pointer_on, with_axes

_LEFT = 0  # cublasSideMode_t
_HOST_STATUS = np.zeros(1, np.int32)  # only says which argument was invalid, as the error does too


def solve(matrix: DeviceArray, right: DeviceArray) -> DeviceArray:
    """The x for which `matrix @ x == right`."""
    return _solved(matrix, right, _by_lu)


def inverse(matrix: DeviceArray) -> DeviceArray:
    """As `numpy.linalg.inv`, except that a singular matrix raises at the next wait for the GPU."""
    identity = eye(matrix.shape[-1], matrix.shape[-1], 0, matrix.dtype)
    right = identity[(None,) * (matrix.ndim - 2)]
    return _solved(matrix, right, functools.partial(_by_lu, raising=True))


def solve_triangular(
    matrix: DeviceArray, right: DeviceArray, *, lower: bool, unit_diagonal: bool = False
) -> DeviceArray:
    """As `solve`, reading only the matrix's lower or upper triangle."""
    return _solved(matrix, right, functools.partial(_by_substitution, lower, unit_diagonal))


def solve_cholesky(factor: DeviceArray, right: DeviceArray, *, lower: bool) -> DeviceArray:
    """As `solve`, given the matrix's Cholesky factor."""
    first, second = (factor, transposed(factor)) if lower else (transposed(factor), factor)
    return solve_triangular(second, solve_triangular(first, right, lower=True), lower=False)


def symmetric(matrix: DeviceArray, *, lower: bool) -> DeviceArray:
    """The symmetric matrix that has the same lower or upper triangle as `matrix`."""
    depth = depth_in_triangle(matrix.shape[-1], lower)
    return _symmetrise(matrix.dtype.name)(matrix, transposed(matrix), depth)[0]


def transposed(matrix: DeviceArray) -> DeviceArray:
    return with_axes(matrix, [*range(matrix.ndim - 2), -1, -2])


def _solved(
    matrix: DeviceArray, right: DeviceArray, in_place: Callable[[DeviceArray, DeviceArray], None]
) -> DeviceArray:
    if right.ndim == matrix.ndim - 1 > 0:
        return _solved(matrix, right[..., None], in_place)[..., 0]
    if not right.ndim == matrix.ndim >= 2 or matrix.shape[-2:] != (right.shape[-2],) * 2:
        raise ArgumentError(f"can't solve a system of shape {matrix.shape} for shape {right.shape}")
    common_dtype(matrix, right)
    batch = layout.broadcast_shape([matrix.shape[:-2], right.shape[:-2]]) if right.ndim > 2 else ()
    x = stacked(right, batch)
    if x.nbytes:
        in_place(matrix, x)
    return x


def _by_lu(matrix: DeviceArray, x: DeviceArray, raising: bool = False) -> None:
    factors, count, stream = stacked(matrix, x.shape[:-2]), count_of(x), current_stream()
    pivots = lu_in_place(factors)
    size, columns = x.shape[-2:]

    def operands(matrices: int, swaps: int, results: int) -> tuple[int, ...]:
        return PLAIN, size, columns, matrices, size, swaps, results, size

    if is_batched(factors):
        tables = address_table(factors), address_table(x)
        batch = operands(tables[0].pointer, pivots.pointer, tables[1].pointer)
        handle("cuBLAS", stream).call(
            "getrs_batched", x.dtype, *batch, _HOST_STATUS.ctypes.data, count
        )
    else:
        info = device_array((), np.int32)
        for system in zip(
            *(addresses(array, count) for array in (factors, pivots, x)), strict=True
        ):
            handle("cuSOLVER", stream).call(
                "getrs", x.dtype, *operands(*system), pointer_on(info, stream)
            )
    nan_if_singular(factors, x, raising=raising)


def _by_substitution(lower: bool, unit_diagonal: bool, matrix: DeviceArray, x: DeviceArray) -> None:
    count, stream, (size, columns) = count_of(x), current_stream(), x.shape[-2:]
    reading = column_major(matrix) if count == 1 else None
    if reading is None:
        matrix = stacked(matrix, x.shape[:-2])
    operation, leading = reading or (PLAIN, size)
    triangle = LOWER if lower == (operation == PLAIN) else UPPER
    form, blas = (triangle, operation, int(unit_diagonal), size), handle("cuBLAS", stream)
    several = (_LEFT, *form, columns, ONE[x.dtype])
    if is_batched(matrix):
        left, right = address_table(matrix), address_table(x)
        blas.call("trsm_batched", x.dtype, *several, left.pointer, size, right.pointer, size, count)
    else:
        for own, result in zip(addresses(matrix, count), addresses(x, count), strict=True):
            if columns == 1:
                blas.call("trsv", x.dtype, *form, own, leading, result, 1)
            else:
                blas.call("trsm", x.dtype, *several, own, leading, result, size)
    if not unit_diagonal:
        nan_if_singular(matrix, x)


@functools.cache
def _symmetrise(dtype: str) -> Elementwise:
    instructions = (
        constant(np.int64(0)),
        Instruction("lt", (2, 3), "bool"),
        Instruction("switch", (4, 1, 0), dtype),
    )
    return Elementwise(Expression((dtype, dtype, "int64"), instructions, (5,)))
