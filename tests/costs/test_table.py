import json
import math

import pytest

import ape

TABLE = """{"machines": ["a", "b"], "edges": [["p", "q", 5]],
"compute": {"q": {"a": 9, "b": null}, "p": {"a": 1, "b": 2}}}"""


def load(tmp_path, text):
    (tmp_path / "costs.json").write_text(text)
    return ape.CostTable.load(tmp_path / "costs.json")


def test_an_edge_is_paid_only_between_machines(tmp_path):
    table = load(tmp_path, TABLE)
    assert (table.nodes, table.compute_time("q", "b")) == (["p", "q"], math.inf)
    assert [table.transfer_time(5, "a", machine) for machine in "ab"] == [0, 5]


def test_sagas_costs_are_divided_by_speeds_and_its_links_work_both_ways(tmp_path):
    saga = {
        "task_graph": {"tasks": [{"name": "p", "cost": 6}], "dependencies": []},
        "network": {
            "nodes": [{"name": name, "speed": speed} for speed, name in enumerate("abc", 1)],
            "edges": [{"source": "a", "target": "b", "speed": 4}],
        },
    }
    table = load(tmp_path, json.dumps(saga))
    assert [table.compute_time("p", machine) for machine in "abc"] == [6, 3, 2]
    assert [table.transfer_time(8, "b", machine) for machine in "abc"] == [2, 0, math.inf]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"a": 9', '"a": -9', "'q' takes -9.0 on 'a'"),
        ('"a": 9', '"a": NaN', "'q' takes nan on 'a'"),
        ('"a": 9', '"a": "9"', "Expected `float.*compute"),
        ('"a": 9', '"c": 9, "a": 9', "'q' has an unknown machine, 'c'"),
        ('"a": 9,', "", "'q' has no time on 'a'"),
        ('"q": {', '"p": {', "'p' is listed twice"),
        ('["a", "b"]', '["a", "b", "a"]', "machine 'a' is listed twice"),
        ("5]", '5], ["q", "p", 1]', "cycle: q needs p needs q"),
        ("5]", '5], ["p", "q", 1]', "from 'p' to 'q' is listed twice"),
        ('"q", 5', '"z", 5', "unknown node, 'z'"),
        ("5]", "-5]", "has size -5"),
        ("}}}", "", "line 2"),
    ],
)
def test_a_faulty_table_names_the_place(tmp_path, old, new, cause):
    with pytest.raises(ape.ApeError, match=f"costs.json can't be read as a cost table: .*{cause}"):
        load(tmp_path, TABLE.replace(old, new))
