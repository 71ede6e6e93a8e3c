import numpy as np
import pytest

from apecore.kernels.indexing import take_rows
from tests.samples import assert_matches, on_gpu, random_shape, random_view

pytestmark = pytest.mark.device


@pytest.mark.parametrize("seed", range(12))
def test_rows_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    array = random_view(rng, (10, *random_shape(rng, 2)), rng.choice(["?", "f4", "f8"]))
    indices = random_view(rng, random_shape(rng, 1), rng.choice(["i8", "i4", "u1"]))
    assert_matches(take_rows(on_gpu(array), on_gpu(indices)), array[indices])


@pytest.mark.parametrize("index", [4, -5, 2**40])
def test_an_index_out_of_range_raises_once(index):
    array = on_gpu(np.arange(4.0))
    with pytest.raises(IndexError, match="out of bounds"):
        take_rows(array, on_gpu(np.array([0, index]))).copy_to_host()
    assert_matches(array, np.arange(4.0))
