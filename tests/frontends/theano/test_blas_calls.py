import numpy as np
import pytest

from ape.frontends.theano.blas_calls import product
from tests.samples import assert_matches, random_view

SHAPES = [
    ((9001,), (9001,)),
    ((90,), (90, 110)),
    ((110, 90), (90,)),
    ((1, 90), (90, 110)),
    ((1100, 1), (1, 9)),
    ((9001, 1), (1, 1)),
    ((30, 40), (40, 50)),
    ((2, 1, 60, 70), (1, 3, 70, 80)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_products_are_numpys_in_any_layout(rng, shapes, dtype):
    for _ in range(8):
        x, y = (random_view(rng, shape, dtype) for shape in shapes)
        [result] = product(pytest.fail)(x, y)
        assert_matches(result, x @ y)


def test_what_is_empty_or_wrong_is_left_to_the_op():
    call = product(lambda *_: "the op")
    for shapes in [((0, 2000), (2000, 9)), ((2000, 0), (0, 2000)), ((90, 90), (91, 90))]:
        assert call(*map(np.ones, shapes)) == "the op"
