import json
import os
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
import scipy.stats

import ape
from ape.frontends.theano import numpy_calls
from ape.graph.graph import program_of
from tests.graphs import assert_all_match, by_ape, by_pytensor

x, n = pt.dmatrix("x"), pt.lvector("n")


def test_the_users_graph_state_and_configuration_are_left_alone():
    weights = pytensor.shared(np.ones((2, 2)), "weights")
    stream = pt.random.utils.RandomStream(0)
    loop = pytensor.scan(lambda row: row * 1 + 0, [x], return_updates=False)
    outputs = [pt.log(1 + loop) @ weights + stream.normal(size=(2,))]
    [(generator, _)] = stream.updates()

    def state():
        printed = pytensor.dprint(outputs, file="str", print_type=True)
        return printed, generator.get_value().bit_generator.state, pytensor.config.cxx

    before = state()
    for rewrite in (True, False):
        graph = ape.from_theano([x], outputs, {x: (2, 2)}, rewrite=rewrite)
        assert_all_match(by_ape(graph, "cpu"), by_ape(graph, "cpu"))
        assert len(graph.updates) == 1
        assert "weights" in {graph.names[value] for value in graph.resident}
    assert state() == before


def test_draws_are_those_that_pytensor_would_make():
    draw = pt.random.normal(size=3, rng=pytensor.shared(np.random.default_rng(7)))
    expected = np.random.default_rng(7).normal(size=3)
    assert_all_match(by_ape(ape.from_theano([], draw), "cpu"), [expected])


def test_names_and_signatures_are_the_same_in_every_process():
    script = """
import json, os, random
litter = [bytearray(random.randrange(99)) for _ in range(random.randrange(9999))][::2]
import ape, pytensor, pytensor.tensor as pt
from ape.graph.graph import program_of
a, s = pt.dmatrix("a"), pt.dscalar("s")
k = pt.exp(-(a @ a.T) / pt.exp(s)) * s + pt.exp(2 * s) * pt.eye(a.shape[0])
cost = (pt.linalg.solve_triangular(pt.linalg.cholesky(k), a, lower=True) ** 2).sum() * s - s**2
process = ape.from_theano([a, s], [cost, *pytensor.grad(cost, [a, s])], {a: (4, 2)})
graphs = [process, ape.load_graph("rnn")]
print(json.dumps([(t.name, t.args, t.job.signature) for g in graphs for t in program_of(g).nodes]))
"""
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=os.environ | {"PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "123"
    ]
    first, *others = (json.loads(run.communicate()[0]) for run in runs)
    assert len(first) > 50
    assert others == [first, first]


def test_kalmans_names_are_the_same_on_every_pytensor():
    assert ape.load_graph("kalman").nodes[:6] == [
        *("DimShuffle_1", "Dot_1", "Dot_2", "Add_1", "LUFactor_1", "Dot_3")
    ]


def test_names_are_unique_whatever_the_inputs_are_called():
    inputs = [pt.dscalar(name) for name in ("Exp_1", "Exp_1", None)]
    graph = ape.from_theano(inputs, [pt.exp(v) for v in inputs], rewrite=False)
    assert len(set(graph.names.values())) == 6


def test_a_deep_graph_and_a_strided_input_reach_a_worker_as_they_are():
    y, view = x, np.arange(24.0).reshape(4, 6)[::-1, ::2]
    for _ in range(2000):
        y = pt.sin(y)
    graph = ape.from_theano([x], y, None, {x: view}, rewrite=False)
    program = pickle.loads(cloudpickle.dumps(program_of(graph)))
    assert (len(program.nodes), program.samples["x"].strides) == (2000, view.strides)
    assert np.array_equal(program.samples["x"], view)


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_graph_that_has_been_evaluated_still_reaches_a_worker(rewrite):
    gradient, value = pytensor.grad(x.prod(), x), np.array([[0.0, 2, 3]])
    by_pytensor([x], gradient, [value])
    graph = ape.from_theano([x], gradient, None, {x: value}, rewrite=rewrite)
    assert by_ape(graph, "cpu")[0].tolist() == [[6, 0, 0]]
    program = pickle.loads(cloudpickle.dumps(program_of(graph)))
    assert [node.name for node in program.nodes] == graph.nodes


def test_a_job_keeps_the_floatx_that_its_graph_was_made_with(monkeypatch):
    with pytensor.config.change_flags(floatX="float32"):
        ratios = pytensor.scan(lambda j: j / (j + 3) * 2 + 1, [n], return_updates=False)
        graph = ape.from_theano([n], ratios, None, {n: [1, 5]}, rewrite=False)
    monkeypatch.setattr(pytensor.config, "on_opt_error", "raise")
    assert_all_match(by_ape(graph, "cpu"), [np.float32([1.5, 2.25])])


def test_seeded_inputs_repeat_and_their_indices_vary_within_bounds():
    first, second = (ape.from_theano([x, n], x[n], {"x": (9, 5), "n": 99}) for _ in range(2))
    assert_all_match(first.samples.values(), second.samples.values())
    assert set(first.samples[first.inputs[1]]) == {0, 1, 2, 3, 4}


def test_an_elementwise_node_is_fused_only_into_its_sole_consumer():
    shared = pt.exp(x)
    graph = ape.from_theano([x], [pt.sin(x.T).sum(), shared.max(0), shared], {x: (3, 3)})
    assert {"FusedSum_1", "Exp_1", "Max_1"} <= set(graph.nodes)
    assert "Sin_1" not in graph.nodes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([x], x.sum()), "x has no shape"),
        (([x], x.sum(), {x: (2, -1)}), "shape of x must be whole"),
        (([x], x.sum(), {x: (2, 2.5)}), "shape of x must be whole"),
        (([x], x.sum(), {"y": (2, 2)}), "has y, which is not an input"),
        (([x], x.sum(), {x: (2, 2)}, {x: np.ones((2, 3))}), r"\(2, 2\).*\(2, 3\)"),
        (([x], x.sum(), {x: (10**7, 10**7)}), "too large for memory.*x takes 728 TiB"),
        (([n], n.sum(), None, {n: [0.5]}), "value of n doesn't fit"),
        (([n], x.sum(), {n: 2}), "need x, which is not in `inputs`"),
        (([x, x], x.sum()), "has x twice"),
        (([x], ["y"]), "must hold PyTensor variables"),
        (([x], []), "empty"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises(ape.ApeError, match=cause):
        ape.from_theano(*arguments)


def test_the_compiled_runner_gives_the_same_results_and_keeps_views():
    graph = ape.from_theano([x], pt.exp(x.T[::2] + 1).sum(0), {x: (3, 4)})
    program = program_of(graph)
    data = dict(program.samples)
    for node in program.nodes:
        args = [data[name] for name in node.args]
        results = node.job.cpu_call("compiled")(*args)
        assert all(np.shares_memory(results[i], args[j]) for i, j in node.job.aliases.items())
        data.update(zip(node.outputs, results, strict=True))
    assert_all_match([data[graph.names[graph.outputs[0]]]], by_ape(graph, "cpu"))


@pytest.mark.parametrize("runner", ["numpy", "compiled"])
def test_an_in_place_op_leaves_its_argument_alone(runner):
    graph = ape.from_theano(
        [x], pt.inc_subtensor(x[:], x, inplace=True), {x: (1, 2)}, rewrite=False
    )
    value, increment = np.ones((1, 2)), np.full((1, 2), 2.0)
    [result] = program_of(graph).nodes[-1].job.cpu_call(runner)(value, increment)
    assert (result.tolist(), value.tolist()) == ([[3, 3]], [[1, 1]])


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_an_op_defined_by_a_formula_computes_it_once(name, monkeypatch):
    prepared, prepare = [], numpy_calls.prepare
    monkeypatch.setattr(numpy_calls, "prepare", lambda node: prepared.append(node) or prepare(node))
    graph = ape.from_theano([x], getattr(pt.special, name)(x, axis=1), {x: (2, 3)}, rewrite=False)
    assert_all_match(by_ape(graph, "cpu"), [getattr(scipy.special, name)(graph.samples[x], 1)])
    assert 0 < len(prepared) < 15


def test_the_default_runner_compiles_nothing(monkeypatch):
    from pytensor.link.c.cmodule import GCC_compiler

    monkeypatch.setattr(GCC_compiler, "compile_str", lambda *_, **__: pytest.fail("it compiled C"))
    t = pt.dtensor3("t")
    loop = pytensor.scan(lambda m: pt.diag(m.sum(0)), [t], return_updates=False)
    outputs = [pt.linalg.cholesky(loop), pt.vectorize(pt.diag, "(n)->(n,n)")(t)]
    for rewrite in (True, False):
        assert (
            len(by_ape(ape.from_theano([t], outputs, {t: (2, 3, 3)}, rewrite=rewrite), "cpu")) == 2
        )


@pytest.mark.parametrize("machine", ["cpu", pytest.param("cpu-gpu", marks=pytest.mark.device)])
def test_a_pymc_model_gives_its_log_density_and_gradient(machine):
    pm, observed = pytest.importorskip("pymc"), np.linspace(0, 3, 20)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 1, 2), 1, observed=observed)
        pm.Bernoulli("coin", 0.5)
    density = scipy.stats.norm.logpdf(1, 1, 2) + scipy.stats.norm.logpdf(observed, 1).sum()
    expected = [density + np.log(0.5), (observed - 1).sum()]
    np.testing.assert_allclose(by_ape(ape.from_pymc(model), machine), expected, 1e-6)


def test_a_pymc_model_with_no_gradient_is_explained():
    pm = pytest.importorskip("pymc")

    class Opaque(pytensor.graph.Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, args, cells):
            cells[0][0] = args[0] * 2

    with pm.Model() as model:
        pm.Normal("y", Opaque()(pm.Normal("mu")), observed=1.0)
    with pytest.raises(ape.ApeError, match=r"has no gradient.*Opaque"):
        ape.from_pymc(model)
