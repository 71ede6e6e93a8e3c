import ctypes
import dataclasses
import itertools
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.errors import WorkerError
from ape.frontends.loading import example_names
from ape.graph.graph import Baseline
from ape.runtime.running import measure_run
from ape.timings.context import clocks
from ape.workers.mpi.remote import Rank
from ape.workers.session import start_workers
from tests.graphs import assert_all_match, by_pytensor
from tests.made_up import plan_for
from tests.random_graphs import random_graph
from tests.timings import toys
from tests.workers.processes import assert_none_left, run


def test_a_profile_predicts_its_run(monkeypatch):
    """The profile's clock moves only in the naps, so no host is too slow or busy for this."""
    now, cluster = [0.0], ape.Cluster({"local": {"address": "localhost"}})
    monkeypatch.setattr(clocks, "perf_counter", lambda: now[0])

    def nap(x):
        time.sleep(0.02)
        now[0] += 0.02
        return x + 1

    graph = toys.graph(y=(nap, "x"), z=(nap, "y"))
    profile = toys.profile_here(graph, cluster, fresh=True)
    plan, overheads = ape.schedule(profile), profile.record.overheads["local"]
    start = time.perf_counter()
    result = ape.run(graph, plan, cluster)
    elapsed = time.perf_counter() - start
    assert plan.makespan == pytest.approx(0.04 + overheads.call_seconds + overheads.input_seconds)
    assert plan.interval[0] < 0.04 < plan.interval[1] < 0.05
    assert 0.04 <= min(result.record.samples) <= elapsed / len(result.record.samples)
    assert result.predicted == plan.makespan
    assert_all_match(result.outputs, [graph.samples["x"] + 2])
    assert [span.name for span in result.record.timeline] == ["nap_1", "nap_2"]
    assert not result.mismatches


def test_outputs_that_differ_from_the_unsplit_graphs_are_reported():
    counter = itertools.count()

    def fickle(x):
        return x + next(counter)

    graph = toys.graph(y=(fickle, "x"))
    with pytest.warns(match=r"output 1 \(fickle_1\) differs .* 100 of 100 elements"):
        assert ape.run(graph, plan_for(graph)).mismatches


def test_the_baseline_draws_what_the_plan_does_and_leaves_the_users_state_alone():
    x, stream = pt.dvector("x"), pt.random.utils.RandomStream(7)
    graph = ape.from_theano([x], x + stream.normal(size=3), {x: (3,)})
    [(state, _)] = stream.updates()
    before = state.get_value().bit_generator.state
    result = ape.run(graph, plan_for(graph), baseline=True)
    assert (result.record.baseline, result.mismatches) == ("pytensor.function", ())
    assert result.record.baseline_seconds > 0
    assert state.get_value().bit_generator.state == before


@pytest.mark.gpu
@pytest.mark.filterwarnings("error:the nodes from")
@pytest.mark.parametrize("name", [name for name in example_names() if name != "llm"])
def test_every_example_runs_on_the_gpu_as_profiled(name):
    if name == "pycuda_kernel":
        pytest.importorskip("pycuda")
    graph = ape.load_graph(name)
    profile = ape.profile(graph)
    pins = {
        node: "local-gpu" for node in profile.nodes if not profile.cost(node, "local-gpu").reason
    }
    result = ape.run(graph, ape.schedule(profile, pins=pins))
    assert not result.mismatches
    assert "local → local-gpu" in {span.lane for span in result.record.timeline}


@pytest.mark.mpi
@pytest.mark.parametrize("with_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_two_workers_give_the_unsplit_outputs(rng, with_gpu):
    inputs, outputs, values = random_graph(rng)
    x = pt.dmatrix("x")
    inputs, values = [*inputs, x], [*values, rng.normal(size=(99, 99))]
    outputs = [*outputs, pt.cos(pt.sin(x[::2].T)) @ pt.tanh(x[::2])]
    graph = ape.from_theano(inputs, outputs, None, dict(zip(inputs, values, strict=True)))
    cluster = ape.local_cluster(2)
    placement = dict(zip(graph.nodes, itertools.cycle(cluster.cpus), strict=False))
    if with_gpu:
        placement |= {node: "local-gpu" for node in graph.nodes if node.startswith("Dot")}
    result = ape.run(graph, plan_for(graph, placement, cluster))
    assert_all_match(result.outputs, by_pytensor(inputs, outputs, values))
    lanes = {span.lane for span in result.record.timeline}
    on_gpu = {lane for lane in lanes if "gpu" in lane}
    assert lanes - on_gpu == {"local", "worker2", "local → worker2", "worker2 → local"}
    assert bool(on_gpu) == with_gpu
    assert_none_left()


@pytest.mark.mpi
def test_an_error_on_a_worker_costs_one_call_and_a_crash_ends_the_job():
    def touchy(x):
        if x[0] == 2:
            raise ValueError("not two")
        if x[0] == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.tile(x, 100)

    graph, cluster = toys.graph(y=(touchy, "x"), z=(np.sum, "y")), ape.local_cluster(2)
    plan = plan_for(graph, {"touchy_1": "worker2", "sum_1": "local"}, cluster)
    with ape.function(graph, plan) as f:
        with pytest.raises(
            ValueError, match="node touchy_1 failed on worker2: ValueError: not two"
        ):
            f(np.full(100, 2))
        assert f(np.ones(100)) == [10_000]
        with pytest.raises(RuntimeError, match=r"'worker2'.* was lost"):
            f(np.full(100, 3))
        assert_none_left()
        with pytest.raises(RuntimeError, match="make a new function"):
            f(np.ones(100))
    assert_none_left()


@pytest.mark.mpi
def test_a_hang_ends_the_job_at_once_and_is_not_blamed_on_the_rank_that_waits(monkeypatch):
    def nap(x):
        time.sleep(x[0])
        return x

    graph, cluster = toys.graph(y=(nap, "x"), z=(np.sum, "y")), ape.local_cluster(2)
    f = ape.function(graph, plan_for(graph, {"nap_1": "worker2", "sum_1": "local"}, cluster))
    monkeypatch.setattr(Rank, "_all_timeouts", lambda *_: [30, 30, 0.5])
    with pytest.raises(RuntimeError, match=r"any may have hung: .*'local'.*'worker2'"):
        f(np.full(100, 60))
    assert_none_left()


def failing_at(call, failure):
    """A graph whose node `sudden_1` calls `failure` in a worker's `call`th call."""
    calls, planner = itertools.count(1), os.getpid()

    def sudden(x):
        if os.getpid() != planner and next(calls) >= call:
            failure()
        return x

    return toys.graph(y=(np.sin, "x"), z=(sudden, "y"))


FAILURES = {
    "exited with status 0$": lambda: os._exit(0),
    "exited with status 0": lambda: ctypes.CDLL(None).exit(0),
    "exited with status 3": lambda: sys.exit(3),
    "signal 6": os.abort,
    "signal 11": lambda: ctypes.string_at(0),
    "gave no answer in 3 s": lambda: ctypes.PyDLL(None).sleep(600),  # it holds the GIL
}


@pytest.mark.parametrize("cause", FAILURES)
@pytest.mark.parametrize(("call", "place"), [(1, "in node sudden_1, "), (20, "")])
def test_a_node_that_exits_crashes_or_hangs_is_an_error(cause, call, place):
    graph = failing_at(call, FAILURES[cause])
    with pytest.raises(WorkerError, match=f"running the plan on local: {place}the worker.*{cause}"):
        ape.run(graph, plan_for(graph), timeout_seconds=3)
    assert_none_left()


@pytest.mark.mpi
@pytest.mark.parametrize("failure", [lambda: os._exit(0), sys.exit])
def test_a_node_that_exits_a_rank_is_an_error(failure):
    graph, cluster = failing_at(20, failure), ape.local_cluster(2)
    plan = plan_for(graph, {"sin_1": "local", "sudden_1": "worker2"}, cluster)
    with pytest.raises(WorkerError, match=r"'worker2'.* was lost"):
        ape.run(graph, plan)
    assert_none_left()


def test_the_timeout_is_for_each_call_and_not_for_all():
    def nap(x):
        time.sleep(0.6)
        return x

    graph = toys.graph(y=(nap, "x"))
    assert ape.run(graph, plan_for(graph), timeout_seconds=2.5).seconds >= 0.6


def test_a_nodes_warning_reaches_the_caller():
    graph = failing_at(1, lambda: warnings.warn("careful", RuntimeWarning, stacklevel=1))
    with pytest.warns(RuntimeWarning, match="careful"):
        ape.run(graph, plan_for(graph))


@pytest.mark.parametrize(
    ("reference", "source", "matches"),
    [
        (lambda: [np.sin(np.linspace(1, 2, 100))], "the graph's own library", True),
        (lambda: [np.zeros(100)], "the graph's own library", False),
        (lambda: None, "the unsplit graph", True),
    ],
)
@pytest.mark.filterwarnings("ignore:output 1")
def test_outputs_are_checked_against_the_graphs_library_if_it_can(reference, source, matches):
    baseline = Baseline("toys", None, reference)
    graph = dataclasses.replace(toys.graph(y=(np.sin, "x")), baseline=baseline)
    record = ape.run(graph, plan_for(graph)).record
    assert (record.checked_against, not record.mismatches) == (source, matches)
    assert all(source in mismatch for mismatch in record.mismatches)


def test_a_plan_for_the_home_machine_alone_needs_no_launcher():
    graph = toys.graph(y=(np.sin, "x"))
    cluster = ape.Cluster(ape.local_cluster(2).machines, mpi={"launcher": "no-mpiexec"})
    record = ape.run(graph, plan_for(graph, "local", cluster), cluster, check=False).record
    assert record.checked_against is None


@pytest.mark.mpi
def test_one_session_runs_many_plans_and_survives_a_failed_one():
    good, cluster = toys.graph(y=(np.sin, "x"), z=(np.cos, "y")), ape.local_cluster(2)
    split = {"sin_1": "local", "sudden_1": "worker2"}
    with start_workers(cluster) as workers:
        for failure, placement in [(os.abort, "local"), (lambda: 1 / 0, split)]:
            bad = failing_at(5, failure)
            with pytest.raises(ape.ApeError, match=r"signal 6|sudden_1 failed on worker2"):
                measure_run(workers, bad, plan_for(bad, placement, cluster))
            for machine in cluster.cpus:
                outputs, _ = measure_run(workers, good, plan_for(good, machine, cluster))
                assert_all_match(outputs, [np.cos(np.sin(good.samples["x"]))])


@pytest.mark.mpi
def test_forked_children_neither_use_nor_end_a_functions_workers():
    code = """if True:
        import os, sys, numpy, pytest, ape
        from tests.made_up import plan_for
        from tests.timings import toys
        graph, cluster = toys.graph(y=(numpy.sum, "x")), ape.local_cluster(2)
        f = ape.function(graph, plan_for(graph, "worker2", cluster))
        call = lambda: f(numpy.ones(100))
        for child in (int, f.close, lambda: pytest.raises(ape.ApeError, call).match("fork")):
            if not os.fork():
                child()
                sys.exit()
            assert os.wait()[1] == 0
            assert call() == [100]
    """
    quiet = "-Wignore:This process:DeprecationWarning"  # Python's own, on a fork beside threads
    done = run(sys.executable, quiet, "-c", code, cwd=Path(__file__).parents[2])
    assert (done.returncode, done.stderr) == (0, "")
    assert_none_left()
