import os
import pickle
import subprocess
import sys
import time
from itertools import chain, repeat
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import apecore
from ape.runtime.sampling import sample_calls
from ape.timings import contention, gpu_load
from ape.timings.contention import ContentionGuard
from ape.workers import host_load
from tests.timings import toys
from tests.timings.toys import profile_here

BUSY = "the host was busy: other processes took 50% of the time"


@pytest.fixture(autouse=True)
def _checked(monkeypatch):
    monkeypatch.delenv(host_load.IGNORE_VARIABLE)


@pytest.fixture
def host(monkeypatch):
    """`host(True, False)` makes the next measurement contended, and all later ones quiet."""

    def script(*busy):
        verdicts = chain(busy, repeat(busy[-1]))
        monkeypatch.setattr(host_load, "warnings", lambda *_: [BUSY] * next(verdicts))

    return script


def results(*seconds):
    return iter([SimpleNamespace(seconds=each) for each in seconds]).__next__


def test_a_contended_measurement_is_repeated(host):
    host(True, False)
    checked = ContentionGuard().measure(results(1, 2, 3))
    assert (checked.result.seconds, checked.warnings, checked.flags) == (2, (), ())


def test_if_every_try_is_contended_the_quickest_is_flagged(host):
    host(True)
    checked = ContentionGuard(retry_seconds=1000).measure(results(3, 1, 2, 0))
    assert (checked.result.seconds, checked.warnings, checked.flags) == (1, (BUSY,), ("contended",))


def test_the_copies_of_a_guard_share_one_budget(host, monkeypatch):
    host(True)
    slept = []
    clock = SimpleNamespace(sleep=slept.append, perf_counter=lambda: sum(slept))
    monkeypatch.setattr(contention, "time", clock)
    guard = ContentionGuard(retry_seconds=0.5)
    for _ in range(100):
        pickle.loads(pickle.dumps(guard)).measure(results(1, 1, 1))
    assert 0.4 < sum(slept) <= 0.5


def test_the_check_can_be_turned_off(host, monkeypatch):
    host(True)
    monkeypatch.setenv(host_load.IGNORE_VARIABLE, "1")
    assert not ContentionGuard().measure(results(1)).warnings


def test_a_contended_node_is_flagged_and_measured_again_in_the_next_run(host):
    graph = toys.graph(y=(np.sin, "x"))
    costs = []
    for busy in (True, False, False):
        host(busy)
        costs.append(profile_here(graph).cost("sin_1", "local"))
    assert ["contended" in cost.flags for cost in costs] == [True, False, False]
    assert [cost.age_seconds is not None for cost in costs] == [False, False, True]
    assert costs[0].looped_seconds != costs[1].looped_seconds


def test_times_taken_with_the_check_off_are_not_served_with_it_on(host, monkeypatch):
    graph = toys.graph(y=(np.sin, "x"))
    host(False)
    with monkeypatch.context() as patch:
        patch.setenv(host_load.IGNORE_VARIABLE, "1")
        profile_here(graph)
    assert profile_here(graph).cost("sin_1", "local").age_seconds is None


@pytest.mark.parametrize(("ignored", "warnings"), [("0", [BUSY]), ("1", [])])
def test_the_calls_of_a_run_are_watched_too(host, monkeypatch, ignored, warnings):
    host(True)
    monkeypatch.setenv(host_load.IGNORE_VARIABLE, ignored)
    assert sample_calls(lambda: time.sleep(0.1) or 1.0).warnings == warnings


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="there are no such counters")
def test_a_process_on_the_same_core_is_noticed():
    def burn():
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            pass
        return SimpleNamespace(seconds=0.2)

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    try:
        with subprocess.Popen(spin, stdout=subprocess.PIPE) as hog:
            try:
                hog.stdout.readline()
                checked = ContentionGuard().watch(burn)
            finally:
                hog.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert checked.warnings[0].startswith("the host was busy")


@pytest.mark.device
@pytest.mark.parametrize(
    ("processes", "round_trip_seconds", "busy"),
    [(1, 2e-3, False), (3, 2e-5, False), (2, 2e-3, True), (None, 2e-3, True)],
)
def test_a_gpu_is_busy_if_a_tiny_kernel_has_to_wait(
    monkeypatch, processes, round_trip_seconds, busy
):
    ticks = iter(np.arange(100) * round_trip_seconds)
    clock = SimpleNamespace(sleep=time.sleep, perf_counter=ticks.__next__)
    monkeypatch.setattr(gpu_load, "time", clock)
    monkeypatch.setattr(gpu_load, "read_conditions", lambda: SimpleNamespace(processes=processes))
    assert gpu_load.gpu_is_busy() == busy


@pytest.mark.gpu
def test_another_process_at_work_on_the_gpu_is_noticed():
    pytest.importorskip("torch")
    code = """if True:
        import torch
        a = torch.ones(8192, 8192, device="cuda")
        (a @ a).sum().item()
        print(flush=True)
        while True:
            a @ a
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as hog:
        try:
            if not hog.stdout.readline():
                pytest.skip("this PyTorch can't use the GPU")
            apecore.synchronize()
            checked = ContentionGuard().watch(results(0), on_gpu=True)
        finally:
            hog.kill()
    assert "the GPU was busy with another process's work" in checked.warnings
