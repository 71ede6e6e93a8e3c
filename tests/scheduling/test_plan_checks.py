import json
from pathlib import Path

import pytest

import ape
from ape.scheduling.run_record import RunRecord
from tests.scheduling.schedulers.test_from_profiles import random_profile

HERE = Path(__file__).parent


def check_refused(load, sample, damage, cause, folder):
    document = json.loads((HERE / sample).read_text("utf-8"))
    damage(document)
    (folder / "f.json").write_text(json.dumps(document))
    with pytest.raises(ape.ApeError, match=f"f.json can't be read as a .*{cause}"):
        load(folder / "f.json")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d["order"]["b"][1].update(end=5), "'q' ends before it starts on 'b'"),
        (lambda d: d["order"]["b"][1].update(start=-1), r"order\['b'\]\[1\].start is -1"),
        (lambda d: d["order"]["b"][1].update(node="p"), "'p' is planned twice"),
        (lambda d: d["order"]["b"].reverse(), "'q' is listed before 'r' on 'b', but runs after"),
        (lambda d: d["alternatives"].update(z=1), "unknown machine, 'z'"),
        (lambda d: d["transfers"][0].update(end=0), r"transfers\[0\] ends before it starts"),
        (lambda d: d["transfers"][0].update(consumer="z"), "unknown node, 'z'"),
        (lambda d: d["transfers"][0].update(source="z"), "'p' on 'z', but it is planned on 'a'"),
    ],
)
def test_a_tables_plan_must_agree_with_itself(tmp_path, damage, cause):
    check_refused(ape.Plan.load, "plan_v1.json", damage, cause, tmp_path)


def test_a_version_1_run_and_its_plan_load():
    plan, run = ape.Plan.load(HERE / "plan_v1_execution.json"), RunRecord.load(HERE / "run_v1.json")
    assert plan.placement == {"Exp_1": "worker2", "DimShuffle_1": "local", "Dot_1": "local"}
    assert (plan.makespan, run.seconds) == pytest.approx((329.58e-6, 423.32e-6), rel=1e-4)
    assert run.plan == plan
    assert (run.timeline[1].lane, run.baseline) == ("local → worker2", "pytensor.function")


@pytest.mark.parametrize("seed", range(3))
def test_what_ape_saves_passes_its_own_checks(seed, tmp_path):
    profile = random_profile(seed)
    profile.save(tmp_path / "profile.json")
    assert ape.Profile.load(tmp_path / "profile.json") == profile
    plan = ape.schedule(profile, "heft")
    plan.save(tmp_path / "plan.json")
    assert ape.Plan.load(tmp_path / "plan.json") == plan


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda e: e["sequence"].reverse(), "'DimShuffle_1' before 'Dot_1' on 'local'"),
        (lambda e: e["sequence"].pop(), "has node 'Dot_1' 0 times"),
        (lambda e: e["sequence"].append("Dot_1"), "has node 'Dot_1' 2 times"),
        (lambda e: e["sequence"].append("z"), "sequence` has an unknown node, 'z'"),
        (lambda e: e.update(never_replayed=["z"]), "never_replayed` has an unknown node, 'z'"),
        (lambda e: e.update(home="z"), "home` has an unknown machine, 'z'"),
        (lambda e: e["machines"].pop("worker2"), "`order` has an unknown machine, 'worker2'"),
        (lambda e: e["machines"]["local"].update(host="worker2"), "'local' is a GPU"),
        (lambda e: e["links"].pop(), "no link from 'worker2' to 'local'"),
        (lambda e: e["peak_nbytes"].update(z=1), "peak_nbytes` has an unknown machine, 'z'"),
        (lambda e: e["inputs"]["x"].update(shape=[1, -1]), r"inputs\['x'\].shape\[1\] is -1"),
    ],
)
def test_an_execution_must_agree_with_its_plan(tmp_path, damage, cause):
    sample = "plan_v1_execution.json"
    check_refused(ape.Plan.load, sample, lambda d: damage(d["execution"]), cause, tmp_path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d["timeline"][2].update(end=0), "'DimShuffle_1', ends before it starts"),
        (lambda d: d["timeline"][2].update(nodes=["z"]), "unknown node, 'z'"),
        (lambda d: d.update(samples=[]), "at least one sample"),
        (lambda d: d.update(samples=[1, 0]), r"samples\[1\] is 0"),
        (lambda d: d["timeline"][2].update(end=1e308), r"a time is 1e\+308 s"),
        (lambda d: d["plan"]["transfers"][0].update(end=1e308), r"a time is 1e\+308 s"),
        (lambda d: d.pop("baseline"), "go together"),
        (lambda d: d["plan"]["execution"]["sequence"].pop(), "0 times"),
        (lambda d: d["plan"].update(execution=None, transfers=[]), "has no `execution`"),
    ],
)
def test_a_run_must_agree_with_itself(tmp_path, damage, cause):
    check_refused(RunRecord.load, "run_v1.json", damage, cause, tmp_path)
