"""Stacks of column-major matrices, which is what cuBLAS and cuSOLVER work on in place."""

import functools
import math

import numpy as np

from apecore import faults, layout
from apecore.arrays import DeviceArray, allocate
from apecore.errors import ArgumentError
from apecore.jit.compiler import specialised
from apecore.jit.launching import PLAN_CACHE_SIZE, THREADS, KernelLaunch, integers
from apecore.kernels.creation import arange
from apecore.kernels.elementwise import write
from apecore.layout import Ints
from apecore.streams import current_stream
from apecore.strided import pointer_on

_MAX_BATCHED_ROWS = 256  # the batched routines are made for small matrices


def stacked(matrices: DeviceArray, batch: Ints | None = None) -> DeviceArray:
    """A dense copy in which each matrix is column-major, broadcast to the shape `batch`."""
    if matrices.ndim < 2:
        raise ArgumentError(f"expected a matrix, not shape {matrices.shape}")
    shape = matrices.shape if batch is None else (*batch, *matrices.shape[-2:])
    order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
    strides = layout.dense_strides(shape, matrices.dtype.itemsize, order)
    stack = allocate(shape, strides, matrices.dtype, current_stream())
    write(stack, matrices)
    return stack


def count_of(stack: DeviceArray) -> int:
    return math.prod(stack.shape[:-2])


def is_batched(stack: DeviceArray) -> bool:
    """Whether one batched call beats a call for each matrix."""
    rows, columns = stack.shape[-2:]
    return count_of(stack) > 1 and rows == columns <= _MAX_BATCHED_ROWS


def addresses(array: DeviceArray, count: int) -> range:
    """Where each of a dense array's `count` equal parts begins."""
    first = pointer_on(array, current_stream())
    return range(first, first + array.nbytes, array.nbytes // count)


def address_table(stack: DeviceArray) -> DeviceArray:
    """The matrices' addresses in device memory, as the batched routines take them."""
    starts = addresses(stack, count_of(stack))
    return arange(starts.start, starts.stop, starts.step, np.dtype(np.int64))


def nan_if_singular(factors: DeviceArray, results: DeviceArray, *, raising: bool = False) -> None:
    """Fill each result with NaN if its triangular factor has a zero on the diagonal.

    `results` is a stack, and `factors` is a stack or one matrix of any strides. With `raising`,
    the next wait for the GPU also raises.
    """
    if results.nbytes:
        count, (rows, columns) = count_of(results), factors.shape[-2:]
        report = faults.address_of(faults.Fault.SINGULAR) if raising else 0
        stride = sum(factors.strides[-2:]) // factors.dtype.itemsize
        sizes = (report, min(rows, columns), stride, rows * columns, results.size // count)
        singular_launch(factors.dtype, count, sizes)(current_stream(), (factors, results))


@functools.lru_cache(PLAN_CACHE_SIZE)
def singular_launch(dtype: np.dtype, count: int, sizes: Ints) -> KernelLaunch:
    source = specialised("singular", {"T": dtype.name}, {"kThreads": THREADS})
    return KernelLaunch("singular", source, (count, 1, THREADS, 1), integers(*sizes))
