import itertools
import os
import signal
import time

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.frontends.loading import example_names
from ape.workers.mpi.remote import Rank
from tests.graphs import assert_all_match, by_pytensor
from tests.made_up import plan_for
from tests.random_graphs import random_graph
from tests.timings import toys
from tests.workers.processes import assert_none_left


def test_a_profile_predicts_its_run():
    def nap(x):
        time.sleep(0.02)
        return x + 1

    graph = toys.graph(y=(nap, "x"), z=(nap, "y"))
    plan = ape.schedule(toys.profile_here(graph, ape.Cluster({"local": {"address": "localhost"}})))
    result = ape.run(graph, plan, ape.Cluster({"local": {"address": "localhost"}}))
    assert min(result.predicted, result.seconds) >= 0.04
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
@pytest.mark.parametrize("name", example_names())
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
