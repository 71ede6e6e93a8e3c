import numpy as np
import pytest

import apecore
from apecore.arrays import view
from apecore.kernels.reduction import Reduction
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

pytestmark = pytest.mark.device

CASES = [
    ("add", np.add, "f4", "f8"),
    ("add", np.add, "i1", "i8"),
    ("mul", np.multiply, "i8", "i8"),
    ("maximum", np.maximum, "f8", "f8"),
    ("minimum", np.minimum, "i2", "i2"),
    ("and", np.logical_and, "?", "?"),
    ("or", np.logical_or, "f4", "?"),
]


@pytest.mark.parametrize("seed", range(28))
def test_random_layouts_and_axes_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    name, ufunc, dtype, result = CASES[seed % len(CASES)]
    array = random_view(rng, random_shape(rng), dtype)
    axes = tuple(axis for axis in range(array.ndim) if rng.random() < 0.6)
    assert_matches(Reduction(name, axes, result)(on_gpu(array)), ufunc.reduce(array, axes, result))


@pytest.mark.parametrize("shape", [(512, 1024), (100_003, 3), (3, 100_003), (0, 4)])
@pytest.mark.parametrize("axes", [None, (0,), (1,)])
def test_long_axes_are_shared_among_blocks(rng, shape, axes):
    array = random_array(rng, shape, "f4")
    total = Reduction("add", axes, "float32", "float64")(on_gpu(array))
    assert_matches(total, array.sum(axes, "f8").astype("f4"))


def test_nan_wins_a_maximum_and_an_empty_array_has_none():
    maximum = Reduction("maximum", None, "float64")
    assert_matches(maximum(on_gpu(np.array([1, np.nan, -np.inf, 3]))), np.nan)
    assert_matches(maximum(on_gpu(np.array([-np.inf]))), -np.inf)
    with pytest.raises(ValueError, match="empty"):
        maximum(apecore.device_array(0))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    ones = view(apecore.to_device(np.ones(2**16, "i1")), (2**15 + 1, 2**16), (0, 1))
    assert_matches(Reduction("add", None, "int64")(ones), 2**31 + 2**16)
