import json
from pathlib import Path

import pytest

import ape
from ape.costs.formats.documents import encode
from ape.costs.formats.loading import load_costs
from ape.errors import InputError
from tests.made_up_sweeps import sweep_of, transformer

SAMPLE = Path(__file__).parents[1] / "sweep_v1.json"


def test_the_sample_of_version_1_gives_what_it_always_did():
    sweep = ape.Sweep.load(SAMPLE)
    assert sweep.grid == {"batch": (1, 4, 16), "phase": ("prefill",)}
    assert sweep.points[2].reason == "MemoryError"
    assert sweep.at(batch=4).compute_time("tanh_1", "gpu") == pytest.approx(2.1748e-6, 1e-4)
    assert sweep.at(batch=3).value("scores_1").shape == (3, 16, 16, 16)


def test_a_sweep_is_saved_whole_in_a_fraction_of_its_profiles_size(tmp_path):
    sweep = sweep_of({"batch": [1, 2, 4, 8], "tokens": [16, 64, 2048], "layers": [24]})
    sweep.save(tmp_path / "sweep.json")
    assert ape.Sweep.load(tmp_path / "sweep.json") == sweep
    apart = sum(len(encode(point.profile.record, indent=-1)) for point in sweep.points)
    assert (tmp_path / "sweep.json").stat().st_size < apart / 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda d: d.update(version=2), "a newer ape wrote it"),
        (lambda d: d["points"].pop(), "no point for batch=16, phase=prefill, which is in `grid`"),
        (lambda d: d["points"].append(d["points"][0]), "has batch=1, phase=prefill twice"),
        (lambda d: d["grid"]["batch"]["integers"].append(4), "batch has the value 4 twice"),
        (lambda d: d["grid"]["batch"].update(numbers=[2]), "needs one of `integers`"),
        (lambda d: d["points"][0]["settings"].pop("phase"), "must be those of `grid`"),
        (lambda d: d["points"][0]["settings"].update(batch=99), "batch=99 is outside"),
        (
            lambda d: d["points"][1].update(structure=7),
            r"points\[1\] \(batch=4.*`structure` is not",
        ),
        (lambda d: d["points"][1]["signatures"].pop("0"), "lacks the signature or value '0'"),
        (lambda d: d["points"][2].pop("reason"), "either a `profile` or a `reason`"),
        (lambda d: d["points"][0]["profile"]["costs"]["gpu"].popitem(), "has no cost on 'gpu'"),
        (lambda d: d["machines"].pop("cpu"), "unknown machine, 'cpu'"),
    ],
)
def test_a_damaged_file_gets_its_cause(tmp_path, damage, cause):
    damage(document := json.loads(SAMPLE.read_text()))
    (tmp_path / "sweep.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"sweep.json can't be read as a sweep: .*{cause}"):
        ape.Sweep.load(tmp_path / "sweep.json")


def test_a_sweep_and_a_profile_are_not_taken_for_each_other(tmp_path):
    transformer().save(tmp_path / "profile.json")
    with pytest.raises(InputError, match="it is a profile"):
        ape.Sweep.load(tmp_path / "profile.json")
    for load in (ape.Profile.load, load_costs):
        with pytest.raises(InputError, match="it is a sweep; `ape show SWEEP --set"):
            load(SAMPLE)
