import pytensor.tensor as pt
import pytest

import ape
from ape.frontends.theano.original.timing_inputs import nbytes_of

x = pt.fmatrix("x")


def test_a_size_comes_from_the_shape_under_the_variable_or_its_name():
    assert (nbytes_of(x, {"x": (2, 3)}), nbytes_of(x, {x: (0, 3), "x": (2, 3)})) == (24, 0)


@pytest.mark.parametrize(
    ("shape", "cause"), [((10,), "x has 2 dimensions"), ((10, -2), "must be whole numbers")]
)
def test_a_shape_that_the_variable_cannot_have_gives_no_size(shape, cause):
    with pytest.raises(ape.ApeError, match=cause):
        nbytes_of(x, {"x": shape})
