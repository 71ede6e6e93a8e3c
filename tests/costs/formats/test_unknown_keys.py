"""An entry that ape wouldn't use is refused or warned of."""

import json
from pathlib import Path

import pytest

import ape
from ape.errors import UnusedInputWarning
from tests.saved import JSON_SAMPLES, contents

SAMPLES = {path.stem: path for path in JSON_SAMPLES}
pytestmark = pytest.mark.filterwarnings("error::ape.errors.UnusedInputWarning")


@pytest.fixture
def load_edited(tmp_path):
    def load(name, edit):
        document = json.loads(SAMPLES[name].read_text())
        edit(document)
        (path := Path(tmp_path, "edited.json")).write_text(json.dumps(document))
        return contents(JSON_SAMPLES[SAMPLES[name]](path))

    return load


@pytest.mark.parametrize("name", SAMPLES)
def test_a_key_of_the_users_own_changes_nothing_and_is_warned_of(load_edited, name):
    clean = load_edited(name, lambda document: None)
    with pytest.warns(UnusedInputWarning, match="ape ignores the key 'latency'"):
        assert load_edited(name, lambda document: document.update(latency=3)) == clean


def test_a_table_may_say_what_it_is(load_edited):
    named = load_edited("table", lambda table: table.update(name="mine", source="a paper"))
    assert named == load_edited("table", lambda table: None)


@pytest.mark.parametrize(
    ("name", "edit", "meant"),
    [
        ("table", lambda t: t.update(Speeds=[]), "speeds"),
        ("table", lambda t: t.update(egdes=t.pop("edges")), "edges"),
        ("profile_v1", lambda p: p.update(overhead={}), "overheads"),
        (
            "profile_v1",
            lambda p: p["costs"]["a"]["s"].update(workspace_bytes=8),
            "workspace_nbytes",
        ),
        ("profile_v1", lambda p: p["graph"]["nodes"][0].update(modul="head"), "module"),
        ("plan_v1_execution", lambda p: p["execution"].update(never_replay=[]), "never_replayed"),
        ("run_v1", lambda r: r["plan"].update(bounds=1), "bound"),
    ],
)
def test_a_misspelt_key_is_refused(load_edited, name, edit, meant):
    with pytest.raises(ape.ApeError, match=f"is unknown; did you mean '{meant}'"):
        load_edited(name, edit)


def test_a_key_beside_the_field_that_it_resembles_is_not_misspelt(load_edited):
    with pytest.warns(UnusedInputWarning, match=r"'seconds2' in costs\[\.\.\.\]\[\.\.\.\]"):
        load_edited("profile_v1", lambda p: p["costs"]["a"]["s"].update(seconds2=1))


def test_a_speed_within_a_machine_is_warned_of(load_edited):
    with pytest.warns(UnusedInputWarning, match="from 'a' to itself"):
        load_edited("table", lambda table: table.update(speeds=[["a", "a", 2]]))


def test_an_unknown_choice_is_refused_with_the_known_ones(load_edited):
    with pytest.raises(ape.ApeError, match="cache_mode is 'Hot': Expected 'hot' or 'cold'"):
        load_edited("profile_v1", lambda profile: profile.update(cache_mode="Hot"))


def test_a_cost_under_a_nodes_name_is_refused_with_its_signature(load_edited):
    with pytest.raises(ape.ApeError, match=r"name of node 'Dot_1'.*put it under 'd'"):
        load_edited("profile_v1", lambda p: p["costs"]["a"].update(Dot_1={"seconds": 9}))


def test_a_cost_for_no_node_is_warned_of(load_edited):
    with pytest.warns(UnusedInputWarning, match=r"the costs on 'a' under \['Dot_9'\]"):
        load_edited("profile_v1", lambda p: p["costs"]["a"].update(Dot_9={"seconds": 9}))


def test_points_for_a_link_that_copies_another_are_refused(load_edited):
    def edit(profile):
        copy = next(link for link in profile["links"] if "same_as" in link)
        copy["points"] = [{"nbytes": 8, "seconds": 9, "spread_seconds": 0, "samples": 1}]

    with pytest.raises(ape.ApeError, match="has `points` of its own"):
        load_edited("profile_v1", edit)
