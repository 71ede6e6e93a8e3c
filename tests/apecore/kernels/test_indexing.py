import numpy as np
import pytest

from apecore.kernels.indexing import gather, scatter
from apecore.kernels.searching import nonzero
from apecore.transfers import to_device
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

pytestmark = pytest.mark.device


def random_index(rng, shape):
    """Arrays with repeated and negative indices, integers, slices, new axes and masks."""
    keys_shape = [(7,), (3, 5), (0,)][rng.choice(3, p=[0.6, 0.35, 0.05])]
    if rng.random() < 0.2:
        return (slice(None), random_array(rng, shape[1:], "?"))
    certain, index = rng.integers(len(shape)), []
    for axis, length in enumerate(shape):
        kind = 0 if axis == certain else rng.integers(4)
        key = rng.integers(-length, length, keys_shape[rng.integers(2) :]).astype(
            rng.choice(["i8", "i2"])
        )
        index += [[key], [-1], [slice(None, None, -2)], [None, slice(None)]][kind]
    return tuple(index)


def keys_on_gpu(index):
    return [on_gpu(item) if isinstance(item, np.ndarray) else item for item in index]


@pytest.mark.parametrize("seed", range(24))
def test_gather_set_and_add_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    dtype = ["f4", "f8", "i8", "i1", "?", "f2", "u4", "f4"][seed % 8]
    array = random_view(rng, (5, 6, 8)[rng.integers(2) :], dtype)
    index = random_index(rng, array.shape)
    assert_matches(gather(on_gpu(array), keys_on_gpu(index)), array[index])
    values = random_view(rng, array[index].shape[rng.integers(2) :], dtype)
    added, set_ = array.copy(), array.copy()
    np.add.at(added, index, values)
    set_[index] = values.copy()
    for expected, add in ((added, True), (set_, False)):
        target = to_device(array)
        scatter(target, keys_on_gpu(index), on_gpu(values), add=add)
        assert_matches(target, expected)


def test_the_last_of_many_equal_indices_wins(rng):
    keys, expected = rng.integers(50, size=20_000), np.zeros(50)
    target = to_device(expected)
    expected[keys] = np.arange(20_000.0)
    scatter(target, [on_gpu(keys)], on_gpu(np.arange(20_000.0)), add=False)
    assert_matches(target, expected)


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_raises_once_and_writes_nothing(index):
    whole, keys = on_gpu(np.arange(12.0)), [on_gpu(np.array([index]))]
    with pytest.raises(IndexError, match="out of bounds"):
        gather(whole[4:8], keys).copy_to_host()
    for add in (True, False):
        scatter(whole[4:8], keys, np.array(9.0), add=add)
        with pytest.raises(IndexError, match="out of bounds"):
            whole.copy_to_host()
    assert_matches(whole, np.arange(12.0))


def test_a_mask_of_the_wrong_shape_is_refused():
    with pytest.raises(IndexError, match="mask"):
        gather(on_gpu(np.ones(4)), [on_gpu(np.ones(3, bool))])


@pytest.mark.parametrize("seed", range(6))
def test_nonzero_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    array = random_view(rng, (seed * 40, *random_shape(rng, 2)), "i1")
    for actual, expected in zip(nonzero(on_gpu(array)), array.nonzero(), strict=True):
        assert_matches(actual, expected)
