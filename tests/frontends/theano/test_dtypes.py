import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.linalg
import scipy.special
from pytensor.compile.ops import wrap_py

import ape
from ape.graph.graph import program_of
from tests.graphs import assert_all_match, by_ape

WHOLE = np.array([[100, 3], [98, 2]])
MASK = np.array([True, False, True, True])
SOFTMAX = scipy.special.softmax(WHOLE, 0)
MACHINES = ["cpu", pytest.param("cpu-gpu", marks=pytest.mark.device)]


def softmax(x):
    return pt.special.softmax(x, axis=0)


def graph_of(build, value, **options):
    x = pt.tensor("x", dtype=value.dtype, shape=(None,) * value.ndim)
    return ape.from_theano([x], build(x), input_values={x: value}, **options)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("rewrite", [True, False])
@pytest.mark.parametrize(
    ("build", "value", "expected"),
    [
        (softmax, WHOLE, SOFTMAX),
        (lambda x: softmax(x).astype("float32"), WHOLE.astype("uint8"), SOFTMAX.astype("float32")),
        (lambda x: softmax(x).T * 2, WHOLE, SOFTMAX.T * 2),
        (lambda x: softmax(x).sum(0), WHOLE, np.ones(2)),
        (lambda x: softmax(x).argmin(0), WHOLE, np.ones(2, "int64")),
        (lambda x: pt.special.log_softmax(x, axis=0), WHOLE, np.log(SOFTMAX)),
        (lambda x: pt.linalg.lu_factor(x)[0], WHOLE, scipy.linalg.lu_factor(WHOLE)[0]),
        (pt.cumsum, MASK, np.array([1, 1, 2, 3])),
        (lambda x: x.cumsum()[x].max() - 1, MASK, np.array(2)),
        (pt.cumsum, WHOLE.astype("int8"), np.array([100, 103, 201, 203])),
        (lambda x: x.cumprod(0), WHOLE.astype("uint8"), WHOLE.astype("uint64").cumprod(0)),
    ],
)
def test_a_result_keeps_values_that_its_declared_dtype_would_lose(
    build, value, expected, rewrite, machine
):
    graph = graph_of(build, value, rewrite=rewrite)
    assert_all_match(by_ape(graph, machine), [expected])
    assert_all_match(graph.baseline.reference(), [expected])


def test_linear_algebra_on_integers_gives_fractions():
    graph = graph_of(lambda x: [pt.linalg.tensorinv(x, 1), pt.linalg.expm(x // 50)], WHOLE)
    assert_all_match(by_ape(graph, "cpu"), [np.linalg.inv(WHOLE), scipy.linalg.expm(WHOLE // 50)])


def test_singular_values_of_small_integers_are_not_rounded_to_float16():
    graph = graph_of(lambda x: pt.linalg.svd(x, compute_uv=False), WHOLE.astype("int16"))
    np.testing.assert_allclose(by_ape(graph, "cpu")[0], scipy.linalg.svdvals(WHOLE), 1e-5)


@pytest.mark.parametrize("build", [lambda x: pt.sqr(~x) | x, lambda x: (~x // (x | ~x)) | x])
def test_fused_arithmetic_on_booleans_gives_booleans(build):
    assert_all_match(by_ape(graph_of(build, MASK), "cpu"), [np.ones(4, bool)])


def test_only_a_widened_graph_has_a_note():
    assert "casts the argument" in graph_of(pt.cumsum, MASK).notes[0]
    assert graph_of(pt.cumsum, WHOLE).notes == ()


def returning(value, declared):
    otype = pt.TensorType(declared, (None,))
    return lambda x: wrap_py([x.type], [otype])(lambda _: np.array([value]))(x)


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (returning(0.5, "int64"), MASK),
        (returning(300, "int8"), MASK),
        (returning(2, "bool"), MASK),
        (returning(1e300, "float32"), MASK),
        (returning(1j, "float64"), MASK),
        (pt.cumprod, np.full(4, 1000, "int32")),
        (lambda x: x[:].set(x.cumsum()), MASK),
        (lambda x: pytensor.scan(pt.cumsum, x[None], return_updates=False), MASK),
    ],
)
def test_a_cast_that_would_change_values_is_refused(build, value):
    with pytest.raises(ape.ApeError, match=r"declares a result of \w+, which can't hold"):
        by_ape(graph_of(build, value, rewrite=False), "cpu")


def test_a_cast_that_only_rounds_or_changes_nothing_is_made():
    graph = graph_of(lambda x: [returning(0.1, "float32")(x), returning(3.0, "int8")(x)], MASK)
    assert_all_match(by_ape(graph, "cpu"), [np.float32([0.1]), np.int8([3])])


def test_a_node_that_could_not_be_widened_has_no_gpu_form():
    graph = graph_of(lambda x: x[:].set(x.cumsum()), MASK, rewrite=False)
    [node] = [node for node in program_of(graph).nodes if node.name == "CumOp_1"]
    with pytest.raises(ape.ApeError, match="may not hold its results"):
        node.job.gpu_form()


def test_an_input_that_would_overflow_its_dtype_is_refused():
    x = pt.fvector("x")
    with pytest.raises(ape.ApeError, match=r"value of x doesn't fit .*overflow"):
        ape.from_theano([x], -x, input_values={x: [1e300]})
    arrays = ape.from_theano([x], -x, input_values={x: [np.inf]}).frontend.arrays
    assert arrays.conform([0.1, np.inf], np.zeros(2, "float32")).dtype == np.float32
    with pytest.raises(ape.ApeError, match="can't safely become float32"):
        arrays.conform([0.1, 1e300], np.zeros(2, "float32"))
