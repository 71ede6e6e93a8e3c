import pytest

from ape.costs.sweeps.refining import refinements
from ape.costs.sweeps.summary import Summary
from tests.made_up import US
from tests.made_up_sweeps import sweep_of, transformer


def test_boundaries_are_where_the_true_profiles_have_them():
    sweep = sweep_of({"batch": [1, 4, 16, 64], "tokens": [128, 4096]})
    found = {
        (b.kind, b.others["tokens"]): b
        for b in Summary(sweep.grid, sweep.points).first_boundaries()
    }
    assert found.keys() == {("launches", 128), ("fits", 4096)}
    fits, launches = found["fits", 4096], found["launches", 128]
    assert [transformer(n, 4096).estimate("gpu").fits for n in (fits.last, fits.last + 1)] == [
        True,
        False,
    ]
    around = (launches.last - 1, launches.beyond + 1)
    assert [transformer(n, 128).estimate("gpu").limit == "launches" for n in around] == [
        True,
        False,
    ]


def test_throughput_counts_the_items_of_the_first_input():
    sweep = sweep_of({"phase": ["prefill", "decode"], "batch": [2, 8], "tokens": [128, 256]})
    rows = {tuple(row["settings"].values()): row for row in sweep.to_records() if not row["replay"]}
    for phase, unit, items in (("prefill", "batch × tokens", 8 * 256), ("decode", "batch", 8)):
        row, true = rows[phase, 8, 256], transformer(8, 256, phase=phase).estimate("gpu")
        assert (row["machine"], row["unit"], row["seconds"]) == ("gpu", unit, true.seconds)
        assert row["per_second"] == pytest.approx(items / true.seconds)


def refinements_of(seconds):
    def build(batch, tokens):
        return transformer(batch, tokens, seconds=lambda _: seconds(tokens) * US)

    sweep = sweep_of({"batch": [2, 3], "tokens": [64, 128, 256, 512, 1024, 2048]}, build)
    return refinements(sweep.grid, sweep.points)


def test_a_step_is_refined_at_every_value_of_the_other_settings():
    groups = refinements_of(lambda tokens: 10 if tokens < 300 else 30)
    assert groups[0] == [{"batch": 2, "tokens": 384}, {"batch": 3, "tokens": 384}]


@pytest.mark.parametrize("seconds", [lambda n: 10, lambda n: 50 + n, lambda n: n * n])
def test_a_flat_straight_or_quadratic_curve_is_not_refined(seconds):
    assert refinements_of(seconds) == []
