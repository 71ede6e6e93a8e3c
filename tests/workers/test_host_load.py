"""One second on four cores, as Linux's counters would report it."""

import threading

import pytest

from ape.workers import host_load
from ape.workers.host_load import Counters, Delay

START = Counters(0, 0, 0, 1, {1: Delay()}, 0, dict.fromkeys(range(4), 0), Delay())
QUIET = START._replace(wall_seconds=1, process_seconds=1, thread_seconds=1, busy_seconds=1)
HALVED = {"process_seconds": 0.5, "thread_seconds": 0.5}
BLAS = {"thread_seconds": 0.5, "run_queue": dict.fromkeys(range(1, 9), Delay(0.5, 150))}


@pytest.mark.parametrize(
    ("changes", "sample_seconds", "cause"),
    [
        ({}, 0.1, None),
        ({"busy_seconds": 4, "run_queue": {1: Delay(0.02, 30)}}, 0.1, None),
        (HALVED | {"run_queue": {1: Delay(0.5, 150)}}, 0.1, "other processes took 50%"),
        # Most samples this short fit between two interruptions.
        (HALVED | {"run_queue": {1: Delay(0.5, 150)}}, 1e-4, None),
        # Eight threads that wait only for each other, and then for other processes too.
        (BLAS | {"process_seconds": 4, "busy_seconds": 4.02}, 0.1, None),
        (BLAS | {"process_seconds": 2, "busy_seconds": 4}, 0.1, "other processes took 50%"),
        (HALVED | {"throttling": Delay(0.5, 10)}, 0.1, "a cgroup's CPU quota withheld 50%"),
        ({"steal_seconds": {0: 0.3, 1: 0, 2: 0, 3: 0}}, 0.1, "the hypervisor took 30%"),
        ({"steal_seconds": dict.fromkeys(range(4), 0.05), "busy_seconds": 4}, 0.1, None),
    ],
)
def test_only_delays_that_move_the_median_are_warned_of(changes, sample_seconds, cause):
    expected = [f"the host was busy: {cause} of the time"] if cause else []
    assert host_load.warnings(START, QUIET._replace(**changes), sample_seconds) == expected


@pytest.fixture
def proc(tmp_path, monkeypatch):
    monkeypatch.setattr(host_load, "_PROC", tmp_path)
    monkeypatch.setattr(host_load, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(host_load, "_cpu_cgroups", lambda: [tmp_path / "self", tmp_path])
    monkeypatch.setattr(host_load.os, "sched_getaffinity", lambda _: {1})
    return tmp_path


def test_the_counters_are_read_in_their_units(proc):
    thread = threading.get_native_id()
    (folder := proc / "self" / "task" / str(thread)).mkdir(parents=True)
    (folder / "schedstat").write_text("7 2000000000 30\n")
    (proc / "stat").write_text("cpu0 9 9 9 9 9 9 9 9 9 9\ncpu1 100 20 80 9 9 9 9 50 0 0\nctxt 5\n")
    (proc / "self" / "cpu.stat").write_text("nr_throttled 3\nthrottled_usec 1000000\n")
    (proc / "cpu.stat").write_text("nr_periods 9\nnr_throttled 4\nthrottled_time 2000000000\n")
    counters = host_load.read_counters()
    assert counters.run_queue == {thread: (2.0, 30)}
    assert (counters.busy_seconds, counters.steal_seconds) == (2.0, {1: 0.5})
    assert counters.throttling == (3.0, 7)


def test_a_sandbox_without_the_counters_raises_no_alarm(proc):
    assert host_load.warnings(host_load.read_counters(), host_load.read_counters(), 1.0) == []
