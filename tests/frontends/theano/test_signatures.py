import threading

import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.graph.op import Op

import ape
from ape.graph.graph import program_of

x = pt.dmatrix("x")
LOCK = threading.Lock()


class Scale(Op):
    itypes = otypes = (pt.dmatrix,)

    def __init__(self, by):
        self.by = by

    def perform(self, node, args, cells):
        cells[0][0] = args[0] * self.by


def last_job(output):
    return program_of(ape.from_theano([x], output, {x: (2, 2)})).nodes[-1].job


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


def test_editing_any_method_of_a_users_op_changes_its_signature():
    def edition(compute):
        class Edited(Scale):
            helper = staticmethod(compute)

            def perform(self, node, args, cells):
                cells[0][0] = self.helper(args[0])

        return last_job(Edited(1)(x)).signature

    assert edition(lambda a: a + a) == edition(lambda a: a + a) != edition(lambda a: a @ a)


def test_a_users_op_may_use_what_cannot_be_pickled():
    class Locking(Scale):
        def perform(self, node, args, cells):
            with LOCK:
                super().perform(node, args, cells)

    def signature(by):
        graph = ape.from_theano([x], Locking(by)(x), {x: (2, 2)}, rewrite=False)
        return program_of(graph).nodes[0].job.signature

    assert signature(2) == signature(2) != signature(3)
