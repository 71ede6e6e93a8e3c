"""Matrix products."""

import math

from apecore import layout
from apecore.array_copies import copy_of
from apecore.arrays import DeviceArray, allocate
from apecore.errors import ArgumentError
from apecore.kernels.creation import zeros
from apecore.layout import Ints
from apecore.linalg.handles import ONE, ZERO, column_major, common_dtype, handle
from apecore.streams import current_stream
from apecore.strided import pointer_on, view


def matmul(a: DeviceArray, b: DeviceArray) -> DeviceArray:
    """As `numpy.matmul`. Transposed and sliced matrices are read where they are."""
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ArgumentError(f"can't multiply shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    dtype, stream = common_dtype(a, b), current_stream()
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    batch = layout.broadcast_shape([a.shape[:-2], b.shape[:-2]]) if a.ndim + b.ndim > 4 else ()
    shape = (*batch, rows, columns)
    if not (a.nbytes and b.nbytes):
        return zeros(shape, dtype)
    out = allocate(shape, layout.dense_strides(shape, dtype.itemsize), dtype, stream)
    # cuBLAS is column-major, so it is asked for the transpose: b.T @ a.T.
    b, b_operation, b_leading, b_step = _transposed_operand(b, batch)
    a, a_operation, a_leading, a_step = _transposed_operand(a, batch)
    first = (b_operation, a_operation, columns, rows, inner, ONE[dtype])
    b_at, a_at = (pointer_on(b, stream), b_leading), (pointer_on(a, stream), a_leading)
    out_at = (ZERO[dtype], pointer_on(out, stream), columns)
    blas = handle("cuBLAS", stream)
    if (count := math.prod(batch)) == 1:
        blas.call("gemm", dtype, *first, *b_at, *a_at, *out_at)
    else:
        last = (*out_at, rows * columns, count)
        blas.call("gemm_strided_batched", dtype, *first, *b_at, b_step, *a_at, a_step, *last)
    return out


def _transposed_operand(array: DeviceArray, batch: Ints) -> tuple[DeviceArray, int, int, int]:
    """The array or a copy, how cuBLAS reads its transpose, and the step between its matrices."""
    shape = (*batch, *array.shape[-2:])
    strides = (
        layout.broadcast_strides(array.shape, array.strides, shape) if batch else array.strides
    )
    reading = column_major(view(array, shape[:-3:-1], strides[:-3:-1]))
    lengths, [steps] = layout.coalesce(batch, [strides[:-2]])
    if reading is None or len(lengths) > 1 or steps[0] < 0:
        return _transposed_operand(copy_of(view(array, shape, strides), "C"), batch)
    return array, *reading, steps[0] // array.dtype.itemsize
