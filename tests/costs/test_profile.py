import json
import math
import os
import sys
from pathlib import Path

import pytest

import ape
from ape.costs.links import Link, Point
from tests.workers.processes import run

SAMPLE = Path(__file__).with_name("profile_v1.json")  # every later release must load this file


@pytest.fixture
def profile():
    return ape.Profile.load(SAMPLE)


def test_a_version_1_profile_loads(profile):
    assert (profile.nodes, profile.machines) == (["Dot_1", "Sort_1"], ["a", "b", "b-gpu"])
    assert profile.home == "a"
    assert profile.compute_time("Dot_1", "a") == 0.002
    assert profile.cost("Dot_1", "b-gpu").host_seconds == 0.00002
    assert profile.compute_time("Sort_1", "b-gpu") == math.inf
    assert profile.cost("Sort_1", "b-gpu").reason == "Sort has no GPU form"


def test_a_version_1_profile_with_overheads_loads():
    profile = ape.Profile.load(SAMPLE.with_name("profile_v1_overheads.json"))
    assert profile.record.overheads["worker2"].call_seconds == pytest.approx(6.7865e-6)
    assert profile.node("DimShuffle_1").views == {"DimShuffle_1": "x"}


def test_transfers_follow_the_route(profile):
    assert profile.transfer_time(508, "a", "a") == 0
    assert profile.transfer_time(508, "a", "b") == pytest.approx(0.002)
    assert profile.transfer_time(508, "b", "a") == pytest.approx(0.002)
    assert profile.transfer_time(508, "a", "b-gpu") == pytest.approx(0.00201)
    assert profile.transfer_time(508, "b-gpu", "a") == math.inf


def test_a_link_is_flat_below_its_points_and_keeps_its_rate_above_them(profile):
    assert profile.transfer_time(0, "a", "b") == 0.001
    assert profile.transfer_time(10080, "a", "b") == pytest.approx(0.03)


def test_what_is_unknown_raises(profile):
    with pytest.raises(KeyError, match="did you mean 'Dot_1'"):
        profile.compute_time("Dot1", "a")
    with pytest.raises(KeyError, match="unknown machine 'c'"):
        profile.transfer_time(8, "c", "c")
    for nbytes in (-1, math.nan, math.inf):
        with pytest.raises(ValueError, match="0 bytes or more"):
            profile.transfer_time(nbytes, "a", "b")


def test_a_saved_profile_comes_back_equal(profile, tmp_path):
    profile.save(tmp_path / "copy.json")
    assert ape.Profile.load(tmp_path / "copy.json") == profile


def test_a_failed_save_leaves_the_old_file_and_no_other(profile, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "p.json").write_text("precious")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ape.ApeError, match="no space left"):
        profile.save(tmp_path / "p.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("p.json", "precious")
    ]


def test_loading_imports_no_graph_library_mpi_or_cuda():
    code = (
        "import sys, ape; ape.Profile.load(sys.argv[1]).transfer_time(8, 'a', 'b');"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = set(run(sys.executable, "-c", code, SAMPLE, check=True).stdout.split())
    assert "ape" in loaded
    assert not loaded & {"pytensor", "theano", "mpi4py", "apecore", "numpy"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(version=2), "a newer ape"),
        (lambda d: d.pop("format"), "lacks"),
        (lambda d: d["costs"]["a"].pop("d"), "'Dot_1' has no cost on 'a'"),
        (lambda d: d["costs"]["a"]["d"].update(seconds=-1), ">= 0"),
        (lambda d: d["costs"]["a"]["d"].pop("seconds"), "either `seconds` or a `reason`"),
        (lambda d: d["graph"]["nodes"].reverse(), "nothing earlier makes"),
        (lambda d: d["machines"].pop("b"), "unknown machine"),
        (lambda d: d["links"][0]["points"].reverse(), "in order of size"),
        (lambda d: d["links"].pop(0), "was not measured"),
        (lambda d: d["links"].append(d["links"][0]), "twice"),
        (lambda d: d.update(version=True), "not a positive whole number"),
        (lambda d: d.update(home="b-gpu"), "home must be a CPU"),
        (lambda d: d.update(overheads={"z": {}}), "`overheads` has an unknown machine, 'z'"),
        (lambda d: d["costs"]["b"]["s"].update(samples=-1), r"costs\['b'\]\['s'\].samples is -1"),
        (lambda d: d["costs"]["b"]["s"].update(host_seconds="inf"), r"\['s'\].host_seconds"),
        (lambda d: d["costs"]["b"]["s"].update(seconds=math.nan), "seconds is nan"),
        (lambda d: d["graph"].update(updates={"z": "x"}), "updates` has an unknown input, 'z'"),
        (lambda d: d["graph"].update(updates={"x": "z"}), "updates` has an unknown value, 'z'"),
        (lambda d: d["graph"].update(resident=["z"]), "resident` has an unknown value, 'z'"),
        (lambda d: d["graph"].update(inputs=["Dot_1"]), "inputs` has an unknown input, 'Dot_1'"),
        (lambda d: d["graph"]["nodes"][0].update(views={"z": "x"}), "unknown output, 'z'"),
        (lambda d: d["graph"]["nodes"][1].update(views={"Sort_1": "x"}), "unknown input, 'x'"),
        (lambda d: d["graph"]["nodes"][0].update(gpu_host_inputs=[2]), "2 inputs.*position 2"),
        (lambda d: d["graph"]["nodes"][0].update(gpu_host_outputs=[1]), "1 outputs.*position 1"),
        (lambda d: d["machines"]["a"]["hardware"].update(threads="x"), r"\['threads'\] is 'x'"),
        (lambda d: d["machines"]["a"].update(same_as="b"), "not a measured CPU"),
        (lambda d: d["machines"]["b-gpu"].update(host="b-gpu"), "needs a CPU as its host"),
        (lambda d: d["machines"]["b-gpu"].update(host="a"), "only to its own host"),
        (lambda d: d["links"][0].update(type="togpu"), "can't have the type 'togpu'"),
    ],
)
def test_a_damaged_profile_is_refused(tmp_path, damage, message):
    document = json.loads(SAMPLE.read_text())
    damage(document)
    (tmp_path / "p.json").write_text(json.dumps(document))
    with pytest.raises(ape.ApeError, match=f"p.json.*{message}"):
        ape.Profile.load(tmp_path / "p.json")


def test_a_point_may_leave_its_host_free():
    link = Link(
        source="a", destination="b", type="mpi", points=(Point(8, 1, 0, 9, host_seconds=0),)
    )
    assert (link.seconds(8), link.host_seconds(8)) == (1, 0)
