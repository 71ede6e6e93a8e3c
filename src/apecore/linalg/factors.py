"""LU and Cholesky factors of a matrix or a stack. As in PyTensor, a failure gives NaN."""

import functools

import numpy as np

from apecore import faults
from apecore.array_copies import copy_of
from apecore.arrays import DeviceArray, device_array
from apecore.errors import ArgumentError
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, Instruction, constant
from apecore.jit.launching import (
    PLAN_CACHE_SIZE,
    THREADS,
    KernelLaunch,
    Positions,
    blocks_for,
    integers,
)
from apecore.kernels.elementwise import Elementwise
from apecore.linalg.handles import LOWER, UPPER, common_dtype, handle
from apecore.linalg.stacks import (
    address_table,
    addresses,
    count_of,
    is_batched,
    nan_if_singular,
    stacked,
)
from apecore.streams import current_stream

_COUNT_FROM_ZERO = Elementwise(
    Expression(("int32",), (constant(np.int32(1)), Instruction("sub", (0, 1), "int32")), (2,))
)


def lu_factor(matrix: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
    """As `scipy.linalg.lu_factor`: both factors in one matrix, and the pivots."""
    factors = stacked(matrix)
    pivots = lu_in_place(factors)
    nan_if_singular(factors, factors)
    return factors, _COUNT_FROM_ZERO(pivots)[0]


def lu_in_place(stack: DeviceArray) -> DeviceArray:
    """Replace each matrix by its LU factors, and give the pivots, which count from 1."""
    dtype, stream, count = common_dtype(stack), current_stream(), count_of(stack)
    *batch, rows, columns = stack.shape
    pivots = device_array((*batch, min(rows, columns)), np.int32)
    if not stack.nbytes:
        return pivots
    # `info` is never read, because `nan_if_singular` finds a zero on the diagonal by itself.
    info = device_array(count, np.int32)
    matrices, swaps, [status] = (
        addresses(stack, count),
        addresses(pivots, count),
        addresses(info, 1),
    )
    if is_batched(stack):
        table = address_table(stack)
        handle("cuBLAS", stream).call(
            "getrf_batched", dtype, rows, table.pointer, rows, swaps[0], status, count
        )
        return pivots
    solver = handle("cuSOLVER", stream)
    workspace = device_array(
        solver.call("getrf_buffer_size", dtype, rows, columns, matrices[0], rows) or 1, dtype
    )
    for matrix, own_swaps in zip(matrices, swaps, strict=True):
        solver.call(
            "getrf", dtype, rows, columns, matrix, rows, *addresses(workspace, 1), own_swaps, status
        )
    return pivots


def cholesky(matrix: DeviceArray, *, lower: bool) -> DeviceArray:
    """The lower or upper Cholesky factor. Only the same triangle of the matrix is read."""
    stack, stream = stacked(matrix), current_stream()
    dtype, count, (*batch, size, columns) = common_dtype(stack), count_of(stack), stack.shape
    if size != columns:
        raise ArgumentError(f"a Cholesky factor needs a square matrix, not shape {matrix.shape}")
    if not stack.nbytes:
        return stack
    solver, triangle = handle("cuSOLVER", stream), LOWER if lower else UPPER
    info = device_array((*batch, 1, 1), np.int32)
    matrices, statuses = addresses(stack, count), addresses(info, count)
    if is_batched(stack):
        table = address_table(stack)
        solver.call("potrf_batched", dtype, triangle, size, table.pointer, size, statuses[0], count)
    else:
        length = solver.call("potrf_buffer_size", dtype, triangle, size, matrices[0], size) or 1
        workspace = device_array(length, dtype)
        for own, status in zip(matrices, statuses, strict=True):
            solver.call(
                "potrf", dtype, triangle, size, own, size, *addresses(workspace, 1), length, status
            )
    _cholesky_cleanup(dtype).into([stack], stack, depth_in_triangle(size, lower), info)
    return stack


def depth_in_triangle(size: int, lower: bool) -> Positions:
    """Each element's distance from the diagonal into a triangle: negative outside the triangle."""
    return Positions((size, size), (1, -1) if lower else (-1, 1))


def permutation(pivots: DeviceArray, inverse: bool) -> DeviceArray:
    """Where int32 row swaps send each row or, if `inverse`, which row ends up in each place."""
    out = device_array(pivots.shape, np.int64)
    if out.nbytes:
        pivots = pivots if pivots.is_c_contiguous() else copy_of(pivots, "C")
        length, fault = pivots.shape[-1], faults.address_of(faults.Fault.OUT_OF_RANGE)
        pivots_launch(pivots.size // length, length, inverse, fault)(
            current_stream(), (pivots, out)
        )
    return out


@functools.lru_cache(PLAN_CACHE_SIZE)
def pivots_launch(lists: int, length: int, inverse: bool, fault_address: int) -> KernelLaunch:
    source = specialised("pivots", {}, {"kInverse": inverse, "kThreads": THREADS})
    grid = (lists * blocks_for(length, THREADS), 1, THREADS, 1)
    return KernelLaunch("pivots", source, grid, integers(fault_address, length))


@functools.cache
def _cholesky_cleanup(dtype: np.dtype) -> Elementwise:
    """(factor, depth, info) gives NaN if info else 0 if depth < 0 else factor."""
    instructions = (
        constant(dtype.type(0)),
        constant(dtype.type(np.nan)),
        constant(np.int64(0)),
        Instruction("lt", (1, 5), "bool"),
        Instruction("switch", (6, 3, 0), dtype.name),
        Instruction("switch", (2, 4, 7), dtype.name),
    )
    return Elementwise(Expression((dtype.name, "int64", "int32"), instructions, (8,)))
