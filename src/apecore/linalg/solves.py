"""LU factors and solves. A singular matrix gives NaN, as in PyTensor, and the host never waits."""

import functools

import numpy as np

from apecore import faults
from apecore.arrays import DeviceArray, device_array, pointer_on
from apecore.errors import ArgumentError
from apecore.kernels.compiler import specialised
from apecore.kernels.elementwise import Elementwise
from apecore.kernels.expression import Expression, Step, constant
from apecore.kernels.launching import THREADS, Launch, blocks_for, integers
from apecore.linalg.handles import ONE, PLAIN, column_major, common_dtype, handle
from apecore.streams import current_stream
from apecore.transfers import copy_of

_LEFT = 0  # cublasSideMode_t
_LOWER, _UPPER = 0, 1  # cublasFillMode_t

_COUNT_FROM_ZERO = Elementwise(
    Expression(("int32",), (constant(np.int32(1)), Step("sub", (0, 1), "int32")), (2,))
)


def lu_factor(matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """As `scipy.linalg.lu_factor`: both factors in one matrix, and the pivots."""
    factors, pivots = _factorise(matrix)
    _nan_if_singular(factors, factors)
    return factors, _COUNT_FROM_ZERO(pivots)[0]


def solve(matrix: DeviceArray, right: DeviceArray) -> DeviceArray:
    """The x for which `matrix @ x == right`. `right` is a vector or a matrix."""
    size, columns = _system_size(matrix, right)
    dtype, stream = common_dtype(matrix, right), current_stream()
    x = copy_of(right, "F")
    if x.nbytes:
        factors, pivots = _factorise(matrix)
        arrays = (factors, pivots, x, device_array((), np.int32))
        lu, swaps, result, info = (pointer_on(array, stream) for array in arrays)
        handle("cuSOLVER", stream).call(
            "getrs", dtype, PLAIN, size, columns, lu, size, swaps, result, size, info
        )
        _nan_if_singular(factors, x)
    return x


def solve_triangular(
    matrix: DeviceArray, right: DeviceArray, *, lower: bool, unit_diagonal: bool = False
) -> DeviceArray:
    """As `solve`, reading only one triangle of the matrix."""
    size, columns = _system_size(matrix, right)
    dtype, stream = common_dtype(matrix, right), current_stream()
    x = copy_of(right, "F")
    if not x.nbytes:
        return x
    if column_major(matrix) is None:
        matrix = copy_of(matrix, "F")
    operation, leading = column_major(matrix) or (PLAIN, size)
    triangle = _LOWER if lower == (operation == PLAIN) else _UPPER
    form = (triangle, operation, int(unit_diagonal), size)
    operands = (pointer_on(matrix, stream), leading, pointer_on(x, stream))
    if columns == 1:
        handle("cuBLAS", stream).call("trsv", dtype, *form, *operands, 1)
    else:
        handle("cuBLAS", stream).call(
            "trsm", dtype, _LEFT, *form, columns, ONE[dtype], *operands, size
        )
    if not unit_diagonal:
        _nan_if_singular(matrix, x)
    return x


def permutation(pivots: DeviceArray, inverse: bool) -> DeviceArray:
    """Where int32 row swaps send each row or, if `inverse`, which row ends up in each place."""
    out = device_array(pivots.shape, np.int64)
    if out.nbytes:
        pivots = pivots if pivots.is_c_contiguous() else copy_of(pivots, "C")
        launch = pivots_launch(pivots.size, inverse, faults.out_of_range_address())
        launch(current_stream(), (pivots, out))
    return out


@functools.lru_cache(256)
def pivots_launch(count: int, inverse: bool, fault_address: int) -> Launch:
    source = specialised("pivots", {}, {"kInverse": inverse, "kThreads": THREADS})
    shape = (blocks_for(count, THREADS), 1, THREADS, 1)
    return Launch("pivots", source, shape, integers(fault_address, count))


@functools.lru_cache(256)
def singular_launch(dtype: np.dtype, diagonal: int, stride: int, size: int) -> Launch:
    source = specialised("singular", {"T": dtype.name}, {"kThreads": THREADS})
    return Launch("singular", source, (1, 1, THREADS, 1), integers(diagonal, stride, size))


def _factorise(matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """A copy is factorised, because getrf overwrites its input. The pivots count from 1."""
    if matrix.ndim != 2:
        raise ArgumentError(f"expected a matrix, not shape {matrix.shape}")
    dtype, stream = common_dtype(matrix), current_stream()
    factors, pivots = copy_of(matrix, "F"), device_array(min(matrix.shape), np.int32)
    if factors.nbytes:
        solver = handle("cuSOLVER", stream)
        operand = (*matrix.shape, pointer_on(factors, stream), matrix.shape[0])
        workspace = device_array(solver.call("getrf_buffer_size", dtype, *operand), dtype)
        # `info` would only name the zero on the diagonal that `_nan_if_singular` looks for.
        arrays = (workspace, pivots, device_array((), np.int32))
        solver.call("getrf", dtype, *operand, *(pointer_on(array, stream) for array in arrays))
    return factors, pivots


def _nan_if_singular(factor: DeviceArray, result: DeviceArray) -> None:
    if result.nbytes:
        stride = sum(factor.strides) // factor.dtype.itemsize
        launch = singular_launch(factor.dtype, min(factor.shape), stride, result.size)
        launch(current_stream(), (factor, result))


def _system_size(matrix: DeviceArray, right: DeviceArray) -> tuple[int, int]:
    if right.ndim not in (1, 2) or matrix.shape != (len(right), len(right)):
        raise ArgumentError(f"can't solve a system of shape {matrix.shape} for shape {right.shape}")
    return len(right), right.shape[1] if right.ndim == 2 else 1
