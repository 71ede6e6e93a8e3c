import csv
import io
import json
import math

import pytest

import ape


def point(nbytes, seconds):
    return {"nbytes": nbytes, "seconds": seconds, "spread_seconds": 0, "samples": 9}


#  x → qr ⇉ join: two values cross one edge, and one of them is used twice
@pytest.fixture
def profile(tmp_path):
    nodes = [
        {
            "name": "qr",
            "op": "=HYPERLINK(1)",
            "signature": "1",
            "inputs": ["x"],
            "outputs": ["q", "r"],
        },
        {
            "name": "join",
            "op": "Join",
            "signature": "2",
            "inputs": ["q", "r", "q"],
            "outputs": ["y"],
        },
    ]
    sizes = {"x": 8, "q": 16, "r": 32, "y": 8}
    values = {name: {"dtype": "uint8", "shape": [n], "nbytes": n} for name, n in sizes.items()}
    machine = {"hardware": {}, "versions": {}}
    record = {
        "format": "ape-profile",
        "version": 1,
        "created": "2026-01-01T00:00:00+00:00",
        "cpu_runner": "numpy",
        "cache_mode": "hot",
        "home": "a",
        "graph": {
            "name": "g",
            "rewritten": False,
            "inputs": ["x"],
            "outputs": ["y"],
            "values": values,
            "nodes": nodes,
        },
        "machines": {"a": machine | {"type": "cpu"}, "g": machine | {"type": "gpu", "host": "a"}},
        "costs": {
            "a": {"1": {"seconds": 3}, "2": {"seconds": 4}},
            "g": {"1": {"reason": "no kernel"}, "2": {"seconds": 1, "host_seconds": 2}},
        },
        "links": [
            {"source": "a", "destination": "g", "type": "togpu", "points": [point(16, 10)]},
            {"source": "g", "destination": "a", "type": "fromgpu", "points": [point(16, 100)]},
        ],
    }
    (tmp_path / "profile.json").write_text(json.dumps(record))
    return ape.Profile.load(tmp_path / "profile.json")


def test_heft_passes_the_destination_first(profile):
    successors, compcost, commcost = profile.for_heft()
    assert profile.edges == {("qr", "join"): ("q", "r")}
    assert (successors, compcost("join", "g")) == ({"qr": ("join",), "join": ()}, 1)
    assert [commcost("qr", "join", *machines) for machines in ("ga", "ag", "aa")] == [30, 300, 0]


def test_tompkins_passes_the_source_first(profile):
    costs = profile.for_tompkins()
    assert costs.commcost("qr", "a", "g") == 30
    assert [costs.can_run("qr", machine) for machine in "ag"] == [True, False]


def test_networkx_gets_times_and_sizes(profile):
    graph = profile.to_networkx()
    assert graph.nodes["qr"]["seconds"] == {"a": 3, "g": math.inf}
    assert graph.edges["qr", "join"]["nbytes"] == 48


def test_csv_keeps_text_as_text_and_leaves_missing_numbers_blank(profile):
    first, second, *_ = csv.DictReader(io.StringIO(profile.to_csv()))
    assert (first["op"], first["seconds"]) == ("'=HYPERLINK(1)", "3.0")
    assert (second["seconds"], second["reason"]) == ("", "no kernel")
    assert (first["origin"], second["origin"]) == ("given", "")
