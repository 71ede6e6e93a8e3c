import sys

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.frontends.theano import deep_graphs
from tests.graphs import assert_all_match, by_ape


def test_a_sum_that_is_deeper_than_the_recursion_limit_is_rewritten(caplog):
    limit, count = sys.getrecursionlimit(), 200
    terms = [pt.dvector() for _ in range(count)]
    total, values = sum(terms), {term: [float(i)] for i, term in enumerate(terms)}
    sys.setrecursionlimit(300)
    try:
        graph = ape.from_theano(terms, total, input_values=values)
        assert sys.getrecursionlimit() == 300
    finally:
        sys.setrecursionlimit(limit)
    assert "Rewrite failure" not in caplog.text
    assert_all_match(by_ape(graph, "cpu"), [np.array([count * (count - 1) / 2])])


@pytest.fixture
def assumptions():
    return deep_graphs._assumption_feature() or pytest.skip("PyTensor 2 has no assumptions")


def test_the_variables_that_invalidation_visits_grow_with_the_depth(assumptions, monkeypatch):
    def visits(depth):
        visited.clear()
        x, w = y, _ = pt.dmatrices("x", "w")
        for _ in range(depth):
            y = pt.tanh(y @ w)
        ape.from_theano([x, w], y, {x: (2, 2), w: (2, 2)})
        return len(visited)

    visited, forget = [], assumptions._forget_unknown
    monkeypatch.setattr(
        assumptions, "_forget_unknown", lambda self, v: visited.append(v) or forget(self, v)
    )
    assert visits(80) <= 5 * visits(20)


def test_a_fact_that_a_replacement_reveals_reaches_later_variables(assumptions):
    from pytensor.assumptions import DIAGONAL
    from pytensor.graph.fg import FunctionGraph

    x = pt.dmatrix("x")
    hidden = pt.exp(x)
    later = (hidden * 2).T.T
    graph = FunctionGraph([x], [later], clone=False, features=[feature := assumptions()])
    assert not feature.check(later, DIAGONAL)
    graph.replace(hidden, pt.eye(x.shape[0]))
    assert feature.check(later, DIAGONAL)
