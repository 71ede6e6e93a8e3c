import copy
from collections import Counter

import numpy as np
import pytest

import ape
from ape.graph.dicts.dag import outputs_by_key, toposort
from ape.graph.dicts.messages import receives, sends

MACHINES = {
    "a": {"type": "cpu"},
    "a-gpu": {"type": "gpu", "host": "a"},
    "a-2-gpu": {"type": "gpu", "host": "a"},
    "b": {"type": "cpu"},
    "b-gpu": {"type": "gpu", "host": "b"},
    "idle": {"type": "cpu"},
}


def random_case(seed):
    rng = np.random.default_rng(seed)
    values, dag = ["x", "y", "unused"], {}
    for number in range(rng.integers(30)):
        made = (f"v{number}",) if rng.random() < 0.8 else (f"v{number}.0", f"v{number}.1")
        args = tuple(rng.choice([v for v in values if v != "unused"], rng.integers(4)).tolist())
        dag[made if len(made) > 1 else made[0]] = {"fn": f"f{number}", "args": args}
        values += made
    keys = list(dag)
    dag = {keys[i]: dag[keys[i]] for i in rng.permutation(len(keys))}
    placement = {key: str(rng.choice(list(MACHINES)[:-1])) for key in dag}
    return dag, placement, rng.choice(values, 4).tolist()


def evaluate(parts, home):
    """Each value is the hash of how it was made. A machine sees what it makes or receives."""
    memory = {name: {} for name in parts} | {home: {name: name for name in ("x", "y", "unused")}}
    pending, in_transit = {name: toposort(part) for name, part in parts.items()}, {}

    def attempt(name, key):
        fn, args, own = parts[name][key]["fn"], parts[name][key]["args"], memory[name]
        if ape.issend(fn):
            in_transit[name, fn[1], args[0]] = own[args[0]]
        elif ape.isrecv(fn):
            own[key] = in_transit.pop((fn[1], name, key))
        else:
            own.update(
                {
                    v: hash((fn, v, *(own[a] for a in args)))
                    for v in outputs_by_key(parts[name])[key]
                }
            )

    for _ in range(300):
        for name, keys in pending.items():
            try:
                while keys:
                    attempt(name, keys[0])
                    keys.pop(0)
            except KeyError:
                continue
    assert not any(pending.values())
    return memory[home]


@pytest.mark.parametrize("seed", range(60))
def test_random_splits(seed):
    dag, placement, outputs = random_case(seed)
    untouched = copy.deepcopy(dag)
    parts = ape.split_dag(dag, placement, machines=MACHINES, home="a", outputs=outputs)
    assert dag == untouched
    assert parts["idle"] == {}
    assert ape.merge_dags(parts) == dag == ape.merge_dags(ape.split_dag(dag, placement))

    sent = Counter((v, name, to) for name, part in parts.items() for v, to in sends(part))
    assert sent == Counter((v, m, name) for name, part in parts.items() for v, m in receives(part))
    assert set(sent.values()) <= {1}
    for value, source, destination in sent:
        assert (value, destination, source) not in sent
        for end, other in ((source, destination), (destination, source)):
            assert MACHINES[end].get("host", other) == other

    whole, split = evaluate({"a": dag}, "a"), evaluate(parts, "a")
    assert [split[value] for value in outputs] == [whole[value] for value in outputs]


def test_a_gpu_gets_another_hosts_value_through_both_hosts():
    dag = {"v": {"fn": "f", "args": ()}, "w": {"fn": "g", "args": ("v", "v")}}
    parts = ape.split_dag(dag, {"v": "a-gpu", "w": "b-gpu"}, machines=MACHINES)
    hops = [(name, to) for name, part in parts.items() for _, to in sends(part)]
    assert sorted(hops) == [("a", "b"), ("a-gpu", "a"), ("b", "b-gpu")]


def test_an_incomplete_network_relays():
    dag = {"v": {"fn": "f", "args": ()}, "w": {"fn": "g", "args": ("v",)}}
    parts = ape.split_dag(dag, {"v": "a", "w": "c"}, network=[("a", "b"), ("b", "c")])
    assert (receives(parts["b"]), sends(parts["b"])) == ([("v", "a")], [("v", "c")])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"placement": {}}, "no machine for v"),
        ({"placement": {"v": "a", "z": "a"}}, "has z, which is not a key"),
        ({"placement": {"v": "a-gup"}}, "v is placed on an unknown machine 'a-gup'; did you mean"),
        ({"home": "a-gpu"}, "home.*'a-gpu'"),
        ({"machines": {"a": {"type": "gpu"}}}, "'a' must be"),
        ({"machines": ["a"]}, "`machines` must be a dict"),
        ({"machines": {"a": "cpu"}}, "machine 'a' must be a dict"),
        ({"placement": ["a"]}, "a placement must be a dict"),
        ({"home": "a", "outputs": "v"}, "`outputs` must be a list"),
    ],
)
def test_a_bad_placement_names_the_culprit(options, cause):
    options = {"placement": {"v": "a"}, "machines": MACHINES} | options
    with pytest.raises(ape.ApeError, match=cause):
        ape.split_dag({"v": {"fn": "f", "args": ()}}, **options)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        (
            {"a": {"t": {"fn": ("send", "b"), "args": ("v",)}}, "b": {}},
            "'a' sends v to 'b', with no",
        ),
        ({"a": {"v": {"fn": ("recv", "b"), "args": ()}}}, "'a' receives v from 'b', with no"),
        ({m: {"v": {"fn": m, "args": ()}} for m in "ab"}, "'a' and 'b' make v differently"),
        (
            {
                m: {"v": {"fn": ("recv", n), "args": ()}, "t": {"fn": ("send", n), "args": ("v",)}}
                for m, n in ("ab", "ba")
            },
            "cycle: v comes to 'a' from 'b' from 'a'",
        ),
    ],
)
def test_parts_that_do_not_fit_name_the_culprit(parts, cause):
    with pytest.raises(ValueError, match=cause):
        ape.merge_dags(parts)
