"""Nodes share a time just when their values can't make their times differ much."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import ape
from ape.graph.graph import program_of
from ape.timings.nodes.evaluating import evaluate_all
from ape.timings.nodes.value_classes import value_class

RNG = np.random.default_rng(0)
UNIT, NORMAL = RNG.random(20_000), RNG.normal(size=20_000)


def some(value, step):
    mixed = UNIT.copy()
    mixed[::step] = value
    return mixed


def signatures(graph):
    return {n: each.key.signature for n, each in evaluate_all(program_of(graph), "numpy").items()}


def pytensor_signatures(build, values):
    x = pt.dvector("x")
    return list(signatures(ape.from_theano([x], build(x), input_values={x: values})).values())


def scanned(step):
    return lambda x: pytensor.scan(step, [x.reshape((2, -1))], return_updates=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("build", "one", "other"),
    [
        (pt.sin, UNIT * 0.1, UNIT * 1e12),
        (pt.sin, UNIT, some(1e12, 20)),
        (lambda x: (pt.cos(2 * x) + 1).sum(), UNIT, UNIT * 1e4),
        (scanned(pt.sin), UNIT, UNIT * 1e12),
        (pt.erfinv, 0.5 + UNIT * 0.1, 1 - UNIT * 1e-6),
        (pt.gamma, UNIT + 2, UNIT + 31),
        (lambda x: x % 3, UNIT * 1e3, UNIT * 1e300),
        (lambda x: x * 2.5, UNIT, UNIT * 1e-310),
        (lambda x: x.dot(x), UNIT, some(1e-310, 50)),
        (pt.square, UNIT, UNIT * 1e-155),
        (pt.exp, UNIT, UNIT - 730),
        (pt.exp, UNIT, some(-np.inf, 2)),
        (pt.log, some(np.nan, 1000), some(np.nan, 2)),
        (pt.log, some(-1, 1000), NORMAL),
        (lambda x: pt.switch(x > 0, x, 0.1 * x), NORMAL, np.sort(NORMAL)),
        (pt.sort, NORMAL, np.sort(NORMAL)),
    ],
)
def test_pytensor_values_that_change_the_time_change_the_key(build, one, other):
    assert pytensor_signatures(build, one) != pytensor_signatures(build, other)


@pytest.mark.parametrize("build", [pt.exp, pt.tanh, pt.sigmoid, pt.special.softmax, pt.square])
def test_the_scale_of_ordinary_values_does_not(build):
    assert pytensor_signatures(build, NORMAL * 0.01) == pytensor_signatures(build, UNIT * 5)


@pytest.mark.parametrize(
    ("name", "dtype", "one", "other"),
    [
        ("sin", "float32", UNIT, UNIT * 1e12),
        ("lgamma", "float64", UNIT + 2, UNIT + 31),
        ("exp", "float32", UNIT, UNIT - 95),
        ("neg", "float32", UNIT, UNIT * 1e-40),
        ("neg", "bfloat16", UNIT, UNIT * 1e-39),
        ("neg", "complex128", UNIT, UNIT * 1e-310j),
        ("argmax", "float32", NORMAL, np.sort(NORMAL)),
        ("msort", "float32", NORMAL, np.sort(NORMAL)),
    ],
)
def test_pytorch_values_that_change_the_time_change_the_key(name, dtype, one, other):
    torch = pytest.importorskip("torch")

    class Twice(torch.nn.Module):
        def forward(self, *values):
            return [getattr(torch, name)(value) for value in values]

    args = tuple(torch.tensor(values).to(getattr(torch, dtype)) for values in (one, other))
    assert len(set(signatures(ape.from_torch(Twice(), args)).values())) == 2


def test_like_layers_share_their_keys():
    torch = pytest.importorskip("torch")

    def distinct(depth):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer
        model = torch.nn.Sequential(*(layer(32, 2, 64, activation="gelu") for _ in range(depth)))
        return set(signatures(ape.from_torch(model.eval(), (torch.randn(16, 2, 32),))).values())

    assert distinct(2) == distinct(6)


def test_every_column_and_any_layout_is_sampled():
    for column in (0, 100, 4032):
        matrix = np.ones((64, 4096))
        matrix[:, column : column + 256] = 1e-310
        assert "subnormal" in value_class(matrix, "float64", ())
    vast = np.broadcast_to(np.array([1e-310, 1.0]), (10**12, 2))
    assert value_class(vast, "float64", ()) == "1/2 subnormal"
    assert value_class(np.ones(0), "float64", ("extremes", "magnitude", "order")) == ""
