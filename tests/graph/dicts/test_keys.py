import random

import pytest

import ape
from ape.graph.dicts.dag import dag_of, nodes_of, outputs_by_key
from ape.graph.dicts.messages import receives, sends

SPELLINGS = {
    "dask": lambda n: (f"x{n % 3}", n),
    "grid": lambda n: divmod(n, 4),
    "pairs of names": lambda n: (f"layer{n}", f"part{n}"),
    "nested": lambda n: (("x", n), frozenset([n])),
    "integers": lambda n: n,
    "frozensets": lambda n: frozenset([n, "x"]),
    "mixed": lambda n: [n, f"v{n}", ("x", n), frozenset([n]), n + 0.5, bytes(n)][n % 6],
}


def jobs(args_by_key):
    return {key: {"fn": "f", "args": tuple(args)} for key, args in args_by_key.items()}


def described(parts, name=lambda value: value):
    """What the public functions say of each part."""
    return {
        machine: [
            *([(name(v), peer) for v, peer in find(part)] for find in (sends, receives)),
            *(set(map(name, values)) for values in ape.non_comm_dag(part)[1:]),
            set(map(name, ape.inputs_of(part))),
        ]
        for machine, part in parts.items()
    }


@pytest.mark.parametrize("name", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("seed", range(10))
def test_a_split_does_not_depend_on_how_values_are_spelled(name, seed):
    rng = random.Random(seed)
    args = {n: rng.choices(range(n), k=rng.randint(1, 3)) for n in range(2, 20)}
    placement = {n: rng.choice("abc") for n in args}
    plain = jobs({str(n): map(str, own) for n, own in args.items()})
    spelled = jobs({name(n): map(name, own) for n, own in args.items()})

    expected = ape.split_dag(plain, {str(n): m for n, m in placement.items()}, home="a")
    parts = ape.split_dag(spelled, {name(n): m for n, m in placement.items()}, home="a")
    assert described(parts) == described(expected, lambda text: name(int(text)))
    assert ape.outputs_of(spelled) == {name(int(text)) for text in ape.outputs_of(plain)}
    assert ape.merge_dags(parts) == spelled
    assert nodes_of(dag_of(nodes_of(spelled))) == nodes_of(spelled)


@pytest.mark.parametrize(
    ("args_by_key", "key", "outputs"),
    [
        ({("q", "r"): []}, ("q", "r"), ("q", "r")),
        ({("q", "r"): [("a", "b")], "s": ["q"]}, ("q", "r"), ("q", "r")),
        ({("q", "r"): [], "s": [("q", "r")]}, ("q", "r"), (("q", "r"),)),
        ({("x", 0): []}, ("x", 0), (("x", 0),)),
        ({("x", 0): ["x"]}, ("x", 0), (("x", 0),)),
        ({("x", 0): [], "s": ["x", 0]}, ("x", 0), ("x", 0)),
        ({("x", 0): [], "s": [0]}, ("x", 0), (("x", 0),)),
        ({(0, 0): [], (0, 1): []}, (0, 1), ((0, 1),)),
        ({(("q", "r"),): []}, (("q", "r"),), (("q", "r"),)),
        ({(("q", 0), ("r", 0)): [("a", 0)]}, (("q", 0), ("r", 0)), (("q", 0), ("r", 0))),
    ],
)
def test_what_a_tuple_key_stands_for(args_by_key, key, outputs):
    assert outputs_by_key(jobs(args_by_key))[key] == outputs


def test_outputs_name_a_tuple_or_its_members():
    def sent(dag, outputs):
        parts = ape.split_dag(dag, dict.fromkeys(dag, "b"), home="a", outputs=outputs)
        assert ape.merge_dags(parts) == dag
        return [value for value, _ in sends(parts["b"])]

    assert sent(jobs({("q", "r"): []}), [("q", "r")]) == [("q", "r")]
    assert sent(jobs({("q", "r"): []}), ("q", "r")) == ["q", "r"]
    assert sent(jobs({("q", "r"): [], "s": ["q"]}), [("q", "r")]) == ["q", "r"]
    with pytest.raises(TypeError, match=r"a list of values, such as \[\('x', 0\)\]"):
        sent(jobs({("x", 0): []}), ("x", 0))


def test_a_sends_token_may_be_a_tuple():
    dag = {"v": {"fn": "f", "args": ()}, ("send", "v"): {"fn": ("send", "b"), "args": ("v",)}}
    assert ape.merge_dags({"a": dag, "b": {"v": {"fn": ("recv", "a"), "args": ()}}}) == jobs(
        {"v": []}
    )


def test_one_receive_may_take_several_values():
    dag = jobs({"q": [], "r": []})
    sender = dag | {f"token {v}": {"fn": ("send", "b"), "args": (v,)} for v in dag}
    parts = {"a": sender, "b": {("q", "r"): {"fn": ("recv", "a"), "args": ()}}}
    assert ape.merge_dags(parts) == dag


def test_a_key_that_is_used_both_ways_is_refused():
    with pytest.raises(ValueError, match=r"one value or several.*\(\('q', 'r'\),\)"):
        ape.outputs_of(jobs({("q", "r"): [], "s": ["q", "r", ("q", "r")]}))
