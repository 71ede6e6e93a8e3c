import numpy as np
import pytest

from apecore.kernels.prefix import running_total
from apecore.strided import view
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

pytestmark = pytest.mark.device


@pytest.mark.parametrize("seed", range(16))
def test_random_layouts_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    array = random_view(rng, (9, *random_shape(rng, 2)), ["f4", "f8", "i1", "i8"][seed % 4])
    axis = int(rng.integers(array.ndim))
    name, ufunc = [("add", np.add), ("mul", np.multiply)][seed % 3 == 0]
    expected = ufunc.accumulate(array, axis, array.dtype)
    assert_matches(running_total(name, on_gpu(array), axis, array.dtype), expected)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((300_000,), 0),
        ((3, 20_001), 1),
        ((40_001, 3), 0),
        ((2, 9000, 8), 1),
        ((999, 3), 1),
        ((0, 3), 0),
    ],
)
def test_long_axes_are_exact_across_blocks(rng, shape, axis, dtype):
    array = random_array(rng, shape, dtype) * (np.iinfo(dtype).max // 1000)
    assert_matches(
        running_total("add", on_gpu(array), axis, array.dtype), array.cumsum(axis, dtype)
    )


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    ones = view(on_gpu(np.ones(2**16, "i1")), (2**15 + 1, 2**16), (0, 1)).reshape(-1)
    totals = running_total("add", ones, 0, np.dtype("u4"))
    assert_matches(totals[:: 2**16], np.arange(2**15 + 1, dtype="u4") * 2**16 + 1)
