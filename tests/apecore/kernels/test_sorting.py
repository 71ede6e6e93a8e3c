import numpy as np
import pytest

from apecore.kernels.sorting import sort, unique
from tests.samples import assert_matches, on_gpu, random_view

pytestmark = pytest.mark.device


@pytest.mark.parametrize("dtype", ["f8", "i1"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((5000,), 0), ((129, 7), 0), ((40, 65), -1), ((0, 3), 1)]
)
def test_it_is_stable_and_puts_nan_last(rng, shape, axis, dtype):
    array = random_view(rng, shape, dtype)
    if dtype == "f8":
        array[array > 1.5] = np.nan
    assert_matches(sort(on_gpu(array), axis), np.sort(array, axis))
    assert_matches(sort(on_gpu(array), axis, indices=True), np.argsort(array, axis, "stable"))
    assert_matches(unique(on_gpu(array)), np.unique(array))
