import numpy as np
import pytest
import scipy.special

from apecore.kernels.softmax import softmax
from tests.samples import assert_matches, on_gpu, random_array

pytestmark = pytest.mark.device


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((300, 3), (1,), "f4"),
        ((33, 128), (1,), "f2"),
        ((5, 1027), (-1,), "f8"),
        ((3, 8192), (1,), "f4"),
        ((2, 30_000), (1,), "f4"),
        ((2, 40_000), (1,), "f4"),
        ((20, 30), (0,), "f8"),
        ((4, 5, 6), (0, 2), "f4"),
        ((4, 5), None, "f8"),
    ],
)
def test_it_agrees_with_scipy(rng, shape, axes, dtype, log):
    array = random_array(rng, shape, dtype) * 5 + 500  # exp of this overflows
    reference = scipy.special.log_softmax if log else scipy.special.softmax
    assert_matches(
        softmax(on_gpu(array), axes, log), reference(array.astype("f8"), axes).astype(dtype)
    )


def test_nan_and_infinity_stay_in_their_rows():
    array = np.array([[0, -np.inf, 0], [1, np.nan, 2], [np.inf, 0, 0], [-np.inf] * 3])
    assert_matches(softmax(on_gpu(array), [1], False), [[0.5, 0, 0.5], *[[np.nan] * 3] * 3])
