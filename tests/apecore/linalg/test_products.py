import numpy as np
import pytest

from apecore.linalg.products import matmul
from tests.samples import assert_matches, on_gpu, random_view

pytestmark = pytest.mark.device


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 7), (7, 3)),
        ((1, 7), (7, 1)),
        ((5, 1), (1, 3)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((5, 0), (0, 3)),
        ((0, 7), (7, 3)),
        ((4, 5, 7), (4, 7, 3)),
        ((2, 1, 5, 7), (3, 7, 3)),
        ((4, 5, 7), (7, 1)),
        ((4, 1, 1), (4, 1, 3)),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_any_layout_agrees_with_numpy(rng, left, right, dtype):
    for _ in range(5):
        a, b = random_view(rng, left, dtype), random_view(rng, right, dtype)
        assert_matches(matmul(on_gpu(a), on_gpu(b)), a @ b)


def test_float32_is_not_rounded_to_tf32():
    a = np.full((256, 256), 1 + 2**-15, "f4")
    product = matmul(on_gpu(a), on_gpu(np.eye(256, dtype="f4")))
    assert np.array_equal(product.copy_to_host(), a)


def test_mismatched_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(2, 3\)"):
        matmul(*[on_gpu(np.ones((2, 3)))] * 2)
