"""Large products through SciPy's BLAS, which PyTensor's solvers and factorisations use too.

NumPy's wheel has another copy of OpenBLAS, with threads of its own that spin when idle. A graph
that turns from one copy to the other keeps both sets fighting for the cores: on 16 cores, a Kalman
update took 200 ms in place of 11.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas

from ape.graph.protocols import Call, Data

_THREADED_FROM = 9_000  # multiplications; NumPy does fewer on one thread, with less overhead
_THREADED_FROM_IN_A_STACK = 1 << 18
_ROUTINES = {np.dtype("float32"): "s", np.dtype("float64"): "d"}


def product(fallback: Call) -> Call:
    """A matrix product by BLAS. Small, non-float or mismatched operands go to `fallback`."""

    def call(x: Data, y: Data) -> Sequence[Data]:
        if x.dtype == y.dtype and x.dtype in _ROUTINES and x.size + y.size > 1000:
            result = _stacks(x, y) if x.ndim == y.ndim > 2 else _plain(x, y)
            if result is not None:
                return [result]
        return fallback(x, y)

    return call


def _plain(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    if not (0 < x.ndim < 3 and 0 < y.ndim < 3) or x.shape[-1] != y.shape[0]:
        return None
    left, right = np.atleast_2d(x), y.reshape(len(y), -1)
    if left.size * right.shape[1] < _THREADED_FROM:
        return None
    out = np.empty((len(left), right.shape[1]), x.dtype)
    _multiply(left, right, out)
    return out.reshape(x.shape[:-1] + y.shape[1:])


def _stacks(x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    (*batch, rows, inner), (*other, depth, columns) = x.shape, y.shape
    if inner != depth or rows * inner * columns < _THREADED_FROM_IN_A_STACK:
        return None
    shape = np.broadcast_shapes(tuple(batch), tuple(other))
    out = np.empty((*shape, rows, columns), x.dtype)
    left, right = (np.broadcast_to(z, shape + z.shape[-2:]) for z in (x, y))
    for index in np.ndindex(shape):
        _multiply(left[index], right[index], out[index])
    return out


def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    prefix = _ROUTINES[out.dtype]
    if out.size == 1:
        out[...] = getattr(blas, f"{prefix}dot")(left[0], right[:, 0])
    elif 1 in out.shape:
        matrix, vector = (right.T, left[0]) if len(out) == 1 else (left, right[:, 0])
        matrix, transposed = _by_columns(matrix)
        out.reshape(-1)[:] = getattr(blas, f"{prefix}gemv")(1, matrix, vector, trans=transposed)
    else:
        (a, trans_a), (b, trans_b) = _by_columns(right.T), _by_columns(left.T)
        getattr(blas, f"{prefix}gemm")(1, a, b, 0, out.T, trans_a, trans_b, overwrite_c=True)


def _by_columns(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """The matrix or its transpose, whichever BLAS can read with no copy or the quicker one."""
    transposed = not matrix.flags.f_contiguous and abs(matrix.strides[1]) < abs(matrix.strides[0])
    return matrix.T if transposed else matrix, transposed
