import numpy as np
import pytest

from apecore import layout
from tests.samples import random_shape, random_view


def random_index(rng, shape):
    def bound(length):
        return rng.choice([None, int(rng.integers(-length - 2, length + 3))])

    items = [
        int(rng.integers(-n, n))
        if rng.random() < 0.3
        else slice(bound(n), bound(n), rng.choice([None, 2, -1, -3]))
        for n in shape[: rng.integers(len(shape) + 1)]
    ]
    items.insert(rng.integers(len(items) + 1), None)
    return (*items, ...)


def test_indexing_agrees_with_numpy(rng):
    for _ in range(500):
        array = random_view(rng, random_shape(rng), "f4")
        index = random_index(rng, array.shape)
        offset, shape, strides = layout.indexed(array.shape, array.strides, index)
        expected = array[index]
        assert shape == expected.shape
        assert layout.same_strides(shape, strides, expected.strides)
        assert not expected.size or offset == expected.ctypes.data - array.ctypes.data


def test_reshapes_are_views_just_when_numpys_are(rng):
    for _ in range(500):
        array = random_view(rng, (4, 6, 2), "f8")
        shape = [(48,), (24, 2), (4, 12), (2, 2, 3, 4), (8, 1, 6), (4, 3, 2, 2)][rng.integers(6)]
        strides = layout.reshaped_strides(array.shape, array.strides, shape)
        expected = array.reshape(shape)
        assert (strides is not None) == np.shares_memory(array, expected)
        assert strides is None or layout.same_strides(shape, strides, expected.strides)


@pytest.mark.parametrize(
    ("index", "error"),
    [(3, IndexError), ((0, 0, 0), IndexError), ([0], TypeError), (True, TypeError)],
)
def test_bad_indices_are_refused(index, error):
    with pytest.raises(error):
        layout.indexed((3, 2), (16, 8), index)
