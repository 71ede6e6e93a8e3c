import json
import sys

import pytest
from msgspec.structs import replace

import ape
from ape.costs.records import Cost
from tests.cli.test_commands import invoke
from tests.costs.test_profile import SAMPLE
from tests.report.examples import made_up_profile, made_up_run, numbered, on_the_gpu, with_costs

PROFILE = made_up_profile(numbered(9))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PROFILE.save("profile.json")
    on_the_gpu(PROFILE).save("plan.json")
    made_up_run(on_the_gpu(PROFILE), mismatches=("y is off by 3",)).save("run.json")
    ape.place(PROFILE, dict.fromkeys(PROFILE.nodes, "local")).save("cpu.json")


def report(*words, profile="profile.json"):
    return invoke("report", profile, "-o", "out.html", *words)


def test_with_no_plan_it_makes_one():
    printed = json.loads(report("--json").stdout)
    plan = ape.schedule(PROFILE)
    assert (printed["predicted_seconds"], printed["placement"]) == (plan.makespan, plan.placement)


def test_a_run_brings_its_plan_and_its_wrong_outputs(tmp_path):
    printed = json.loads(report("--run", "run.json", "--json").stdout)
    assert printed["measured_seconds"] == pytest.approx(1.25 * on_the_gpu(PROFILE).makespan)
    assert "outputs were wrong: y is off by 3" in (tmp_path / "out.html").read_text("utf-8")


def test_a_poor_plan_is_said_to_be(tmp_path):
    assert report("--plan", "cpu.json").exit_code == 0
    assert "quicker than this plan" in (tmp_path / "out.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("other", "words", "message"),
    [
        (made_up_profile(numbered(3)), ["--plan", "plan.json"], "plan.json is not for this"),
        (made_up_profile(numbered(3)), ["--run", "run.json"], "run.json is not for this"),
        (made_up_profile(numbered(9), gpu="a-gpu"), ["--plan", "plan.json"], "unknown machine"),
        (made_up_profile(numbered(9), name="B200"), ["--run", "run.json"], "not 'B200'"),
        (
            ape.Profile(replace(PROFILE.record, cpu_runner="compiled")),
            ["--run", "run.json"],
            "runner",
        ),
        (PROFILE, ["--plan", "cpu.json", "--run", "run.json"], "a run of another plan"),
        (PROFILE, ["--plan", "plan.json", "-o", "plan.json"], "would overwrite the plan"),
    ],
)
def test_what_does_not_belong_together_is_refused(other, words, message, tmp_path):
    other.save("profile.json")
    result = report(*words)
    assert (result.exit_code, message in result.stderr) == (2, True)
    assert not (tmp_path / "out.html").exists()


def test_a_graph_that_can_not_run_still_gets_its_costs(tmp_path):
    with_costs(PROFILE, "local", n6=Cost(reason="it crashed", failed=True)).save("profile.json")
    result = report()
    assert (result.exit_code, "it crashed" in result.stderr) == (0, True)
    page = (tmp_path / "out.html").read_text("utf-8")
    assert "There is no plan" in page
    assert "Which nodes cost most" in page


def test_twins_a_failed_link_and_no_nodes(tmp_path):
    assert report(profile=SAMPLE).exit_code == 0
    assert "Not measured: the worker died" in (tmp_path / "out.html").read_text("utf-8")
    made_up_profile([]).save("profile.json")
    assert report().exit_code == 0


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    result = report()
    assert (result.exit_code, "`report` extra" in result.stderr) == (2, True)


def test_a_plan_that_the_profile_contradicts_is_marked(tmp_path):
    assert "other measurements" not in report("--run", "run.json").stderr
    with_costs(PROFILE, "local", n6=Cost(seconds=1)).save("profile.json")
    assert "a call would take 1 s" in report("--run", "run.json").stderr
    assert "other measurements" in (tmp_path / "out.html").read_text("utf-8")
