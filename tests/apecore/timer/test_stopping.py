import itertools
import statistics

import numpy as np
import pytest

from apecore.timer.stopping import Rule, collect, uncertainty


def run(readings, **changes):
    """Each reading takes one second of a made-up clock."""
    rule = {"tolerance": 0.01, "resolution_seconds": 0, "min_samples": 3, "max_seconds": 1000}
    readings, taken = iter(readings), []

    def sample():
        taken.append(next(readings))
        return taken[-1]

    return collect(sample, Rule(**rule | changes), clock=lambda: len(taken))


def test_steady_readings_stop_early():
    assert run(itertools.repeat(5.0)) == ((5.0,) * 7, [])


def test_readings_that_are_still_falling_are_left_out():
    samples, warnings = run(itertools.chain(np.geomspace(100, 1, 30), itertools.repeat(1.0)))
    assert set(samples) == {1.0}
    assert not warnings


def test_noise_is_sampled_until_the_median_is_known(rng):
    samples, warnings = run(rng.normal(10, 0.5, 5000))
    assert 30 < len(samples) < 900
    assert abs(statistics.median(samples) - 10) < 0.2
    assert not warnings


def test_the_cap_ends_it_with_a_warning(rng):
    samples, warnings = run(rng.lognormal(0, 1, 5000), max_seconds=40)
    assert len(samples) < 40
    assert warnings[0].startswith("noisy")


def test_the_least_number_of_samples_outranks_the_cap():
    assert len(run(itertools.repeat(1.0), min_samples=50, max_seconds=1)[0]) == 50


def test_earlier_calls_count_towards_the_warm_up_and_the_cap():
    assert run(itertools.count(1.0), max_seconds=10, spent_seconds=2)[0][0] == 2  # after one more
    assert run(itertools.count(1.0), max_seconds=10, spent_seconds=6)[0] == (1, 2, 3, 4)


def test_a_drift_is_flagged():
    assert "drifted" in run(np.linspace(1, 1.3, 1001), min_samples=900)[1][0]


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        (Rule.fixed(32), 32),
        (Rule.fixed(32, max_seconds=10), 10),
        (Rule.fixed(32, max_seconds=10, min_samples=12), 12),
    ],
)
@pytest.mark.parametrize("readings", [[1.0] * 40, [2.0**-n for n in range(40)]])
def test_a_fixed_rule_keeps_the_first_readings_whatever_they_are(rule, count, readings):
    left = list(readings)
    collected = collect(lambda: left.pop(0), rule, clock=lambda: -len(left))
    assert collected == (tuple(readings[:count]), [])


def test_a_row_of_times_is_judged_by_its_key():
    rows = ((n, 100.0 - n) for n in itertools.count())
    rule = Rule(tolerance=0.01, resolution_seconds=0, min_samples=3, max_seconds=1000)
    samples, warnings = collect(lambda: next(rows), rule, key=sum)
    assert ([first for first, _ in samples], warnings) == ([3, 4, 5, 6, 7, 8, 9], [])


def test_the_interval_covers_the_true_median(rng):
    trials = rng.exponential(size=(2000, 15))
    covered = [abs(np.median(row) - np.log(2)) <= uncertainty(row.tolist()) for row in trials]
    assert np.mean(covered) >= 0.95
