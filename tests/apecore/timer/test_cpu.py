import gc
import itertools

import pytest

import apecore
from apecore.timer import cpu


@pytest.fixture
def advance(monkeypatch):
    """Time passes only when the test says so."""
    now = [0.0]
    monkeypatch.setattr(cpu, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


@pytest.mark.parametrize("cache", ["hot", "cold"])
def test_neither_setup_nor_a_slow_first_call_is_timed(advance, cache):
    costs = itertools.chain([9.0], itertools.repeat(0.25))
    timing = apecore.measure(
        lambda: advance(next(costs)), setup=lambda: advance(4), device="cpu", cache=cache
    )
    assert (timing.seconds, timing.spread_seconds, timing.cache) == (0.25, 0, cache)


def test_batched_calls_give_the_time_of_one(advance):
    assert apecore.measure(lambda: advance(1e-6), device="cpu").seconds == pytest.approx(1e-6)


def test_an_error_passes_through_and_the_collector_resumes():
    with pytest.raises(ZeroDivisionError):
        apecore.measure(lambda: 1 / 0, device="cpu")
    assert gc.isenabled()


@pytest.mark.parametrize("option", [{"cache": "warm"}, {"min_samples": 0}, {"stream": 0}])
def test_bad_options_are_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        apecore.measure(list, device="cpu", **option)
