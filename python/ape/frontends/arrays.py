"""The half of a front end that handles data, for libraries whose data are NumPy arrays."""

import hashlib
import pickle
from typing import Any

import cloudpickle
import numpy as np

import apecore
from ape.errors import NoGpuFormError
from ape.graph.frontend import Data, Layout
from apecore.layout import is_dense, span_of
from apecore.transfers import mirror


class NumpyData:
    """What is not an array (a random generator, a sparse matrix) is known by its pickle."""

    def layout(self, data: Data) -> Layout:
        if _is_array(data):
            # The stride of an axis of length 1 means nothing, and libraries differ on it.
            strides = tuple(
                s if n > 1 else 0 for n, s in zip(data.shape, data.strides, strict=True)
            )
            return Layout(data.dtype.name, data.shape, strides, data.nbytes)
        shape = tuple(map(int, getattr(data, "shape", ())))
        return Layout(type(data).__name__, shape, (), len(cloudpickle.dumps(data)))

    def digest(self, data: Data) -> str:
        if isinstance(data, np.random.Generator | np.random.RandomState):
            return type(data).__name__  # any state costs the same
        contents = np.ascontiguousarray(data).data if _is_array(data) else cloudpickle.dumps(data)
        return hashlib.sha256(contents).hexdigest()

    def storage(self, data: Data) -> int:
        while isinstance(data, np.ndarray) and isinstance(data.base, np.ndarray):
            data = data.base
        return id(data)

    def has_nan(self, data: Data) -> bool:
        return _is_array(data) and data.dtype.kind in "fc" and bool(np.isnan(data).any())

    def difference(self, actual: Data, expected: Data) -> str | None:
        actual, expected = np.asarray(actual), np.asarray(expected)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{actual.dtype} {actual.shape} for {expected.dtype} {expected.shape}"
        if expected.dtype.kind in "fc":
            # Sums cancel, so an element may err by a share of the largest one, not only of itself.
            tolerance = float(np.finfo(expected.dtype).eps) ** 0.5
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            agree = np.isclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)
        else:
            agree = np.equal(actual, expected)
        wrong = agree.size - np.count_nonzero(agree)
        return f"{wrong:,} of {agree.size:,} elements disagree" if wrong else None

    def pack(self, data: Data) -> object:
        if isinstance(data, np.ndarray) and _is_array(data) and not data.flags.forc:
            return _Strided(data)
        return data

    def to_gpu(self, data: Data) -> Data:
        return apecore.to_device(_for_gpu(data))

    def mirror_on_gpu(self, data: Data) -> Data:
        array = _for_gpu(data)
        dense = is_dense(array.shape, array.strides, array.itemsize)
        return apecore.to_device(array) if dense else mirror(array)

    def to_host(self, data: Data) -> Data:
        return data.copy_to_host()


class _Strided:
    """NumPy's own pickles close a view's gaps, which changes what it costs to read."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        span, offset = span_of(array)
        return _view, (
            pickle.PickleBuffer(span.data),
            offset,
            array.shape,
            array.strides,
            array.dtype,
        )


def _view(
    span: bytes, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    return np.ndarray(shape, dtype, np.frombuffer(span, np.uint8).copy(), offset, strides)


def _is_array(data: Data) -> bool:
    return isinstance(data, np.ndarray | np.generic) and not data.dtype.hasobject


def _for_gpu(data: Data) -> np.ndarray:
    if not _is_array(data):
        raise NoGpuFormError(f"a {type(data).__name__} can't be moved to a GPU")
    return np.asarray(data)
