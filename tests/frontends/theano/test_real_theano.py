"""Theano 1.0.5 itself. Its nodes must become the very GPU jobs that their PyTensor twins do."""

import os

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from apecore.jit.launching import KernelLaunch
from apecore.linalg.handles import Handle
from tests.graphs import assert_all_match, by_ape, random_placement
from tests.placed import run_placed

os.environ.setdefault("THEANO_FLAGS", "cxx=")
theano = pytest.importorskip("theano")
solve = pytest.importorskip("theano.tensor.slinalg").solve

VALUES = list(np.random.default_rng(0).normal(size=(2, 5, 5)) + 4 * np.eye(5))


def build(tensor, solver):
    x, y = inputs = [tensor.dmatrix("x"), tensor.dmatrix("y")]
    return inputs, [solver(tensor.dot(tensor.exp(x / y.sum()), y.T), x).sum(0)]


def graph_of(inputs, outputs, rewrite):
    return ape.from_theano(
        inputs, outputs, None, dict(zip(inputs, VALUES, strict=True)), rewrite=rewrite
    )


@pytest.mark.parametrize("rewrite", [True, False])
def test_it_is_split_and_run(rng, rewrite):
    inputs, outputs = build(theano.tensor, solve)
    outputs += [
        theano.grad(theano.tensor.nnet.sigmoid(inputs[0][1:]).mean(), inputs[0]),
        inputs[1].max(0),
    ]
    graph, cluster = graph_of(inputs, outputs, rewrite), ape.Cluster({"a": {}, "b": {}})
    expected = theano.function(inputs, outputs, mode="FAST_COMPILE")(*VALUES)
    assert_all_match(run_placed(graph, random_placement(rng, graph, cluster), cluster), expected)


def test_it_is_rebuilt_from_its_dag():
    inputs, outputs = build(theano.tensor, solve)
    dag, i, o = ape.theano_graph_to_dag(inputs, outputs)
    rebuilt = ape.dag_to_theano_graph(dag, inputs=i, outputs=o)
    expected = theano.function(inputs, outputs, mode="FAST_COMPILE")(*VALUES)
    assert_all_match(theano.function(*rebuilt, mode="FAST_COMPILE")(*VALUES), expected)


def test_a_draw_leaves_its_state_alone():
    graph = ape.from_theano([], theano.tensor.shared_randomstreams.RandomStreams(0).normal((3,)))
    assert_all_match(by_ape(graph, "cpu"), by_ape(graph, "cpu"))


def test_it_is_profiled():
    graph = graph_of(*build(theano.tensor, solve), rewrite=True)
    profile = ape.profile(graph, ape.Cluster({"a": {"address": "localhost"}}))
    assert all(0 < profile.compute_time(node, "a") < np.inf for node in graph.nodes)
    assert profile.machine("a").versions["theano"] == theano.__version__


@pytest.mark.device
def test_it_launches_what_its_pytensor_twin_launches(monkeypatch):
    launch, call, logs = KernelLaunch.__call__, Handle.call, []
    monkeypatch.setattr(KernelLaunch, "__call__", lambda *a: (logs[-1].append(a[0]), launch(*a))[1])
    monkeypatch.setattr(Handle, "call", lambda *a: (logs[-1].append(a[1:5]), call(*a))[1])
    results = []
    for library in ((theano.tensor, solve), (pt, pt.linalg.solve)):
        logs.append([])
        results.append(by_ape(graph_of(*build(*library), rewrite=False), "cpu-gpu"))
    assert len(logs[0]) > 8
    assert logs[0] == logs[1]
    assert_all_match(*results)


@pytest.mark.device
def test_it_becomes_a_gpu_graph():
    import pytensor

    inputs, outputs = build(theano.tensor, solve)
    function = pytensor.function(*ape.cpu_to_gpu_graph(inputs, outputs), mode=ape.gpu_mode)
    expected = theano.function(inputs, outputs, mode="FAST_COMPILE")(*VALUES)
    assert_all_match(function(*map(ape.togpu_data, VALUES)), expected)
