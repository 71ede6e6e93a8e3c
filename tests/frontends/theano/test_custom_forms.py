"""A node that has a user's GPU form, at any depth, is never cached, as its code may change."""

import pytensor
import pytensor.tensor as pt
import pytest

import ape
from ape.frontends.theano.gpu import custom
from ape.graph.graph import program_of

HOLDERS = {
    "itself": pt.sort,
    "a Scan": lambda x: pytensor.scan(pt.sort, sequences=[x], return_updates=False),
    "a Blockwise": lambda x: pt.vectorize(pt.sort, "(n)->(n)")(x),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("is_registered", [False, True])
def test_a_users_form_is_found_inside_other_ops(holder, is_registered, monkeypatch):
    monkeypatch.setattr(custom, "REGISTERED", {})
    x = pt.dmatrix("x")
    if is_registered:
        ape.register_gpu_form(type(pt.sort(x).owner.op), abs)
    graph = ape.from_theano([x], [HOLDERS[holder](x)], {x: (3, 4)}, rewrite=False)
    assert program_of(graph).is_cacheable != is_registered
