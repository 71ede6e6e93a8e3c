"""Seeded random graphs over floats, integers and booleans, against PyTensor's own Python code.

`APE_TEST_SEEDS=1000` tries more of them.
"""

import os
import random
import warnings
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

import ape
from ape.graph.graph import program_of
from tests.graphs import HOST, by_ape, by_pytensor
from tests.placed import run_placed

SEEDS = int(os.environ.get("APE_TEST_SEEDS", "60"))
SIDE, OP_COUNT = 3, 7
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"]


def broadcast(reduced, like):
    return pt.broadcast_to(reduced, like.shape)


def nonzero(x):
    return pt.where(pt.eq(x, 0), pt.ones_like(x), x)


def rows(x):
    return x[0].astype("int64") % SIDE


def dominant(x):
    """A well-conditioned matrix, of x's dtype unless that is bool."""
    return (x > 1) + (pt.eye(SIDE) * 9).astype("int8" if x.dtype == "bool" else x.dtype)


def scanned(a, b):
    def step(row, total):
        return pt.maximum(total, row).astype(total.dtype)

    return pytensor.scan(step, a, b[0], return_updates=False)


# Each maps two square matrices to another. Exact arguments give these an exact result.
EXACT = [
    *(pt.add, pt.sub, pt.mul, pt.maximum, pt.minimum),
    lambda a, b: a + b + a,
    lambda a, b: -a,
    lambda a, b: abs(a),
    lambda a, b: a**2,
    lambda a, b: a * 3 + 1,
    lambda a, b: pt.clip(a, 1, 2),
    lambda a, b: a @ b,
    lambda a, b: pt.outer(a[0], b[:, 1]),
    lambda a, b: a.T[::-1],
    lambda a, b: a.T.reshape((-1,)).reshape(b.shape),
    lambda a, b: pt.join(0, a[1:], b[:1]),
    lambda a, b: pt.stack([a[0], b[1], a[2]], 1),
    lambda a, b: pt.roll(a, 1, 1),
    lambda a, b: pt.triu(a) + pt.diag(b[0]),
    lambda a, b: pt.sort(a, 0),
    lambda a, b: a[1].set(b[0].astype(a.dtype)),
    lambda a, b: a[::2].inc(a[1]),
    lambda a, b: a + b.sum(0),
    lambda a, b: broadcast(a.max(1, keepdims=True), b),
    lambda a, b: broadcast((a * b).min(), b),
    lambda a, b: a * b.shape[0],
    lambda a, b: a.astype("int64").cumsum(1),
]
# A rounding error could flip these, so they are given only exact arguments.
DISCONTINUOUS = [
    *(pt.lt, pt.ge, pt.eq, pt.neq, pt.and_, pt.or_, pt.xor),
    *(lambda a, b, dtype=dtype: abs(a).clip(0, 99).astype(dtype) for dtype in DTYPES),
    lambda a, b: ~a,
    lambda a, b: a // nonzero(b),
    lambda a, b: a % nonzero(b),
    lambda a, b: pt.sign(a),
    lambda a, b: pt.floor(a) + pt.ceil(b),
    lambda a, b: pt.round(a),
    lambda a, b: pt.where(a, b, 2),
    lambda a, b: pt.where(a > b, a, b),
    lambda a, b: broadcast(a.argmax(0), b),
    lambda a, b: broadcast(a.all(0) ^ b.any(1), b),
    lambda a, b: pt.argsort(a, 1, stable=True),
    lambda a, b: a[rows(b)],
    lambda a, b: a[rows(b)].inc(a),
    lambda a, b: a[b > 1].set(1),
    lambda a, b: pytensor.ifelse(b[0, 0] > 0, a, a.T),
    scanned,
]
ROUNDING = [
    *(lambda a, b, f=f: f(a) for f in (pt.tanh, pt.sigmoid, pt.arctan, pt.erf, pt.softplus)),
    lambda a, b: pt.exp(a.clip(0, 3)),
    lambda a, b: pt.sqrt(a.clip(1, 99)) + pt.log1p(b.clip(0, 99)),
    lambda a, b: pt.reciprocal(a.clip(1, 99)),
    lambda a, b: a / b.clip(1, 99),
    lambda a, b: a.clip(1, 3) ** b.clip(0, 2),
    lambda a, b: a - b.mean(0),
    lambda a, b: broadcast(a.var(1), b),
]
# Only outputs: they change the shape, or PyTensor itself would cast their results for a later node.
LAST = [
    *(pt.sum, pt.mean, pt.unique, pt.trace),
    lambda a: pt.cumsum(a, 0),
    lambda a: pt.cumprod(a.clip(0, 9), 1),
    lambda a: a.clip(0, 9).prod(0),
    lambda a: a[a > 0],
    lambda a: pt.nonzero(a)[0],
    lambda a: pt.repeat(a, 2, 0),
    lambda a: pt.special.softmax(a.clip(0, 9).astype("int64"), axis=0),
    lambda a: pt.linalg.inv(dominant(a)),
    lambda a: pt.linalg.solve(dominant(a), a),
    lambda a: pt.linalg.lu_factor(dominant(a))[0],
    lambda a: pt.linalg.svd(dominant(a), compute_uv=False),
]


class Case(NamedTuple):
    inputs: list
    outputs: list
    values: list


def sample(rng, dtype):
    whole = np.array([rng.randint(-5, 5) for _ in range(SIDE * SIDE)]).reshape(SIDE, SIDE)
    by_kind = {"b": whole > 0, "u": abs(whole), "i": whole, "f": whole / 2}
    value = by_kind[np.dtype(dtype).kind].astype(dtype)
    return value.T if rng.random() < 0.3 else value


def random_case(seed):
    rng = random.Random(seed)
    dtypes = rng.sample(DTYPES, 3)
    inputs = [pt.matrix(dtype, dtype=dtype) for dtype in dtypes]
    values = [sample(rng, dtype) for dtype in dtypes]
    made, exact = list(inputs), list(inputs)
    while len(made) < len(inputs) + OP_COUNT:
        ops = rng.choice([EXACT, EXACT, DISCONTINUOUS, DISCONTINUOUS, ROUNDING])
        args = rng.choices(exact if ops is DISCONTINUOUS else made, k=2)
        if (result := try_op(rng.choice(ops), args, inputs, values)) is not None:
            made.append(result)
            if ops is not ROUNDING and set(args) <= set(exact):
                exact.append(result)
    last = (try_op(op, [rng.choice(exact)], inputs, values) for op in rng.sample(LAST, 2))
    return Case(inputs, [*made[-4:], *(x for x in last if x is not None)], values)


def try_op(op, args, inputs, values):
    """The op's result, unless PyTensor refuses it or it grows too large to be exact."""
    try:
        result = op(*args)
        [data] = by_pytensor(inputs, [result], values)
    except (TypeError, ValueError, NotImplementedError, OverflowError):
        return None
    return result if np.abs(np.asarray(data, float)).max(initial=0) < 1000 else None


def by_pytensor_rewritten(case):
    with pytensor.config.change_flags(cxx=""), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mode = Mode("py", "fast_run")
        function = pytensor.function(case.inputs, case.outputs, mode, on_unused_input="ignore")
        return function(*(value.copy() for value in case.values))


def agrees(actual, expected, declared):
    expected = np.asarray(expected)
    return (
        actual.shape == expected.shape
        and (actual.dtype in (expected.dtype, declared) or actual.dtype.kind == expected.dtype.kind)
        and np.allclose(actual, expected, 2e-4, 2e-4)
    )


def check(seed, rewrite, evaluate):
    case = random_case(seed)
    given = dict(zip(case.inputs, case.values, strict=True))
    graph = ape.from_theano(case.inputs, case.outputs, None, given, rewrite=rewrite)
    results = zip(evaluate(graph), by_pytensor(*case), case.outputs, strict=True)
    for position, (actual, expected, output) in enumerate(results):
        if rewrite and not agrees(actual, expected, output.dtype):
            # PyTensor's rewrites may move a wrap-around or a cast, and ape keeps those rewrites.
            expected = by_pytensor_rewritten(case)[position]
        assert agrees(actual, expected, output.dtype), (actual, expected, output.dprint(file="str"))
        assert graph.notes or actual.dtype == output.dtype


@pytest.fixture(autouse=True)
def _inner_graphs_run_in_python():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_the_cpu(seed):
    check(seed, seed % 2, lambda graph: by_ape(graph, "cpu"))


@pytest.mark.device
@pytest.mark.parametrize("seed", range(SEEDS // 10))
def test_with_all_that_can_go_there_on_the_gpu(seed):
    def evaluate(graph):
        nodes = program_of(graph).nodes
        placement = {node.name: "cpu-gpu" if node.gpu_form_if_any() else "cpu" for node in nodes}
        return run_placed(graph, placement, ape.Cluster(HOST))

    check(SEEDS + seed, seed % 2, evaluate)
