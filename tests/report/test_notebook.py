import json
import sys
from xml.etree import ElementTree

from msgspec.structs import replace

import ape
from tests.costs.test_profile import SAMPLE
from tests.report.examples import HOSTILE, hostile_profile, made_up_profile, numbered, on_the_gpu

TABLE = ape.CostTable(["a", "b"], {"p": {"a": 1, "b": 9}, "q": {"a": 9, "b": 1}}, [("p", "q", 5)])


def parsed(shown):
    return ElementTree.fromstring(f"<body>{shown._repr_html_().replace('<br>', '<br/>')}</body>")


def rows(shown):
    return [["".join(cell.itertext()) for cell in row] for row in parsed(shown).iter("tr")]


def test_a_profile_shows_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert rows(ape.Profile.load(SAMPLE)) == [
        ["node", "op", "a", "b-gpu"],
        ["Sort_1", "Sort", "~5 ms", "none"],
        ["Dot_1", "Dot", "2 ms", "100 µs (launch 20 µs)"],
    ]


def test_a_tables_plan_has_no_units():
    assert rows(ape.schedule(TABLE))[1:3] == [["p", "a", "0", "1", ""], ["q", "b", "6", "7", ""]]


def test_large_ones_are_cut_short():
    profile = made_up_profile(numbered(1000))
    for shown in (profile, on_the_gpu(profile)):
        assert "and 985 more" in shown._repr_html_()
        assert len(rows(shown)) < 40


def test_names_stay_text():
    for shown in (hostile_profile(), on_the_gpu(hostile_profile())):
        assert {row[0] for row in rows(shown)} >= set(HOSTILE[:5])


def test_records_are_plain():
    records = ape.Profile.load(SAMPLE).to_records()
    assert json.loads(json.dumps(records, allow_nan=False)) == records
    on_gpu = [(r["node"], r["seconds"], r["reason"]) for r in records if r["machine"] == "b-gpu"]
    assert on_gpu == [("Dot_1", 1e-4, None), ("Sort_1", None, "Sort has no GPU form")]
    assert ape.schedule(TABLE).to_records() == [
        {"node": "p", "machine": "a", "start": 0, "end": 1},
        {"node": "q", "machine": "b", "start": 6, "end": 7},
    ]


def test_caveats_are_shown_whole():
    profile, note = made_up_profile(numbered(9)), "No GPU was profiled: " + "a long reason, " * 9
    assert note in ape.Profile(replace(profile.record, notes=(note,)))._repr_html_()
    assert "all that can go on local-gpu" in on_the_gpu(profile)._repr_html_()
