import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special

import ape

x = pt.dvector("x")


def reference(output, value, **options):
    return ape.from_theano([x], [output], input_values={x: value}, **options).baseline.reference()


def test_the_reference_has_the_librarys_outputs(caplog):
    value = np.arange(4.0)
    sums = pytensor.scan(lambda a, total: total + a, x, pt.zeros((), "float64"))[0]
    [result] = reference(pt.special.softmax(x, axis=0) + sums, value)
    np.testing.assert_allclose(result, scipy.special.softmax(value) + value.cumsum())
    assert not caplog.records


def test_the_reference_draws_from_a_copy_of_the_random_state():
    draws = pt.random.RandomStream(1).normal(size=3) + x
    graph = ape.from_theano([x], [draws], input_values={x: np.zeros(3)})
    first, second = graph.baseline.reference(), graph.baseline.reference()
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(
        first, pytensor.function([x], [draws], "FAST_COMPILE")(np.zeros(3))
    )


@pytest.mark.parametrize(("length", "is_cheap"), [(10, True), (1000, False)])
def test_there_is_no_reference_if_python_would_loop_over_a_large_value(length, is_cheap):
    square = x[:, None] * x
    assert (reference(pt.softplus(square), np.ones(length)) is not None) == is_cheap
    assert reference(pt.exp(square).sum(), np.ones(length)) is not None


def test_a_formula_that_overflows_as_written_is_no_reference_for_its_stable_form():
    unstable, value = pt.log(1 + pt.exp(x)), np.array([1e3])
    assert reference(unstable, value) is None
    assert reference(unstable, value, rewrite=False)[0] == np.inf
