import pytest

import ape
from ape.graph.dicts.dag import toposort
from ape.graph.routes import Routes

#  a   (from m)
#   \   b
#    c-'
#   / \
# q,r  (to m)
DAG = {
    "b": {"fn": ("recv", "m"), "args": ()},
    "c": {"fn": "add", "args": ("a", "b")},
    ("q", "r"): {"fn": "qr", "args": ("c",)},
    "token": {"fn": ("send", "m"), "args": ("q",)},
}


def test_inputs_and_outputs_are_values_not_keys_or_tokens():
    assert (ape.inputs_of(DAG), ape.outputs_of(DAG)) == ({"a"}, {"r"})
    assert (ape.inputs_of({}), ape.outputs_of({})) == (set(), set())


def test_messages_can_be_set_aside():
    assert ape.non_comm_dag(DAG) == ({"c": DAG["c"], ("q", "r"): DAG["q", "r"]}, {"q"}, {"b"})


def test_predicates():
    fns = [("send", "m"), ("recv", "m"), "send", ("send",), len]
    assert [ape.issend(fn) for fn in fns] == [True, False, False, False, False]
    assert [ape.isrecv(fn) for fn in fns] == [False, True, False, False, False]
    assert [ape.is_gpu_machine(name) for name in ("a-gpu", "gpu-a")] == [True, False]


def test_a_long_chain_listed_backwards_sorts_without_recursion():
    chain = {i: {"fn": "f", "args": (i - 1,)} for i in range(20_000, 0, -1)}
    assert toposort(chain) == list(range(1, 20_001))


@pytest.mark.parametrize(
    ("dag", "cause"),
    [
        ({"a": {"fn": 0, "args": ("b",)}, "b": {"fn": 0, "args": ("a",)}}, "a needs b needs a"),
        ({"a": {"fn": 0, "args": ()}, ("a", "b"): {"fn": 0, "args": ()}}, "a is made twice"),
        ({"a": {"fn": 0}}, "job for a must be a dict"),
        ({"a": {"fn": 0, "args": "bc"}}, "args of a must be a tuple"),
        ({"a": {"fn": 0, "args": ("b", [0])}}, "args of a must be values.*'list'"),
        ({(): {"fn": 0, "args": ()}}, "must have an output"),
        ([], "a DAG must be a dict, not a list"),
    ],
)
def test_a_malformed_dag_names_the_culprit(dag, cause):
    with pytest.raises(ape.ApeError, match=cause):
        toposort(dag)


def test_a_missing_route_names_its_ends():
    with pytest.raises(ValueError, match="from 'b' to 'a'"):
        Routes([("a", "b")]).between("b", "a")
