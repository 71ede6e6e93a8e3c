import threading

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.printing import Print
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum
from pytensor.tensor.random.basic import NormalRV

import ape
from ape.graph.graph import program_of

x = pt.dmatrix("x")


class Scale(Op):
    itypes = otypes = (pt.dmatrix,)

    def __init__(self, by):
        self.by = by

    def perform(self, node, args, cells):
        cells[0][0] = args[0] * self.by


def last_job(output, **options):
    return program_of(ape.from_theano([x], output, {x: (2, 2)}, **options)).nodes[-1].job


def variants():
    """Within each pair, the ops print alike."""
    loops = [pytensor.scan(f, [x], return_updates=False) for f in (pt.sort, pt.cumsum)]
    return [
        pt.exp(x) * x + 1,
        pt.exp(x) * x + 2,
        Scale(2)(x),
        Scale(3)(x),
        *loops,
        x.sum(0),
        x.sum(1),
    ]


def test_signatures_are_equal_just_when_the_work_is():
    first, second = ([last_job(output).signature for output in variants()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_indices_steer_but_floats_only_where_the_op_may_care():
    def value_dependent_args(output):
        return list(last_job(output).value_dependent_args())

    assert value_dependent_args(x[x.argmax(0)]) == [1]
    assert value_dependent_args(x @ x) == []
    assert 0 in value_dependent_args(pt.sort(x))
    assert value_dependent_args(Scale(2)(x)) == [0]


def test_a_sparse_matrixs_entries_steer_its_product():
    product = pytensor.sparse.dot(pytensor.sparse.csr_from_dense(x), x)
    graph = ape.from_theano([x], product, {x: (2, 2)}, rewrite=False)
    assert 0 in program_of(graph).nodes[-1].job.value_dependent_args()


def test_a_users_op_may_hold_what_cannot_be_pickled():
    def signature(by):
        op = Scale(by)
        op.lock = threading.Lock()
        return last_job(op(x), rewrite=False).signature  # rewriting pickles under PyTensor 2

    assert signature(2) == signature(2) != signature(3)


class Twice(ScalarOp):
    nin = 1

    def make_node(self, value):
        return Apply(self, [value], [value.type()])

    def impl(self, value):
        return 2 * value


class OwnSum(Sum):
    def perform(self, node, args, cells):
        cells[0][0] = np.sum(args[0], self.axis)


class OwnNormal(NormalRV):
    @classmethod
    def rng_fn(cls, rng, loc, scale, size):
        return rng.normal(loc, scale, size)


class Labelled(CheckAndRaise):
    def __str__(self):
        return "Labelled"


def loop(step):
    return pytensor.scan(step, [x], return_updates=False)


def nested(build):
    inner = x.type()
    return OpFromGraph([inner], [build(inner)])(x)


@pytest.mark.parametrize(
    ("build", "is_users"),
    [
        (lambda: Scale(2)(x), True),
        (lambda: FromFunctionOp(np.exp, [x.type], [x.type], None)(x), True),
        (lambda: Elemwise(Twice())(x), True),
        (lambda: OwnSum(0)(x), True),
        (lambda: OwnNormal()(x, 1.0), True),
        (lambda: Print(global_fn=lambda *_: None)(x), True),
        (lambda: nested(Scale(2)), True),
        (lambda: loop(lambda row: Scale(2)(pt.outer(row, row))), True),
        (lambda: nested(pt.exp), False),
        (lambda: loop(pt.sort), False),
        (lambda: pt.random.normal(x), False),
        (lambda: Print()(x), False),
        (lambda: Labelled(ValueError)(x, x.any()), False),
    ],
)
def test_users_code_is_found_wherever_it_is(build, is_users):
    graph = ape.from_theano([x], build(), {x: (2, 2)}, rewrite=False)
    assert program_of(graph).is_cacheable != is_users
