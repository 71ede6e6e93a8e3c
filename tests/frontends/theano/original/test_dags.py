import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from tests.graphs import assert_all_match, by_pytensor
from tests.random_graphs import random_graph

a, b, c = pt.dmatrices("a", "b", "c")


@pytest.mark.parametrize("seed", range(8))
def test_a_graph_survives_splitting_and_merging(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs, values = random_graph(rng)
    dag, i, o = ape.theano_graph_to_dag(inputs, outputs)
    parts = ape.split_dag(dag, {key: str(rng.integers(3)) for key in dag}, home="0", outputs=o)
    rebuilt = ape.dag_to_theano_graph(ape.merge_dags(parts), inputs=i, outputs=o)
    assert_all_match(by_pytensor(*rebuilt, values), by_pytensor(inputs, outputs, values))


def test_by_default_inputs_are_in_order_of_use_and_are_never_constants():
    total = pt.dscalar("total")
    dag = {total: {"fn": pt.mean, "args": (c,)}, c: {"fn": lambda b, a: b - a * 2, "args": (b, a)}}
    inputs, [output] = ape.dag_to_theano_graph(dag)
    assert (inputs, output.name) == ([b, a], "total")
    assert by_pytensor(inputs, output, [[[5.0]], [[1.0]]]) == 3


def test_a_part_takes_what_it_receives_and_gives_what_it_sends():
    middle = pt.exp(a)
    dag, _, [end] = ape.theano_graph_to_dag([a], [pt.sin(middle)])
    parts = ape.split_dag(dag, {middle: "first", end: "second"})
    [handed] = by_pytensor(*ape.dag_to_theano_graph(parts["first"]), [[[0.0]]])
    assert by_pytensor(*ape.dag_to_theano_graph(parts["second"]), [handed]) == [np.sin(1)]


def test_ith_output_decides_how_jobs_are_rebuilt():
    dag = {("q", "r"): {"fn": "qr", "args": ("m",)}, "s": {"fn": "add", "args": ("q", "r")}}
    built = ape.dag_to_theano_graph(dag, lambda fn, args, i, old: f"{fn}{i}({','.join(args)})")
    assert built == (["m"], ["add0(qr0(m),qr1(m))"])


@pytest.mark.parametrize(
    ("job", "options", "cause"),
    [
        ({"fn": pt.sum, "args": (a,)}, {}, "job for c makes Scalar.* its key is Matrix"),
        ({"fn": pt.dot, "args": (a,)}, {}, "job for c can't be built"),
        ({"fn": pt.dot, "args": (a, b)}, {"inputs": [a]}, "needs b"),
        ({"fn": pt.dot, "args": (a, c)}, {}, "cycle: c needs c"),
    ],
)
def test_a_bad_job_is_named(job, options, cause):
    with pytest.raises(ape.ApeError, match=cause):
        ape.dag_to_theano_graph({c: job}, **options)


def test_a_lone_variable_is_a_list_of_one():
    graph = ape.dag_to_theano_graph({c: {"fn": pt.neg, "args": (a,)}}, inputs=a, outputs=c)
    assert by_pytensor(*graph, [[[2.0]]]) == [-2]
    assert ape.gpu_job(a, pt.neg, c) == ape.gpu_job([a], pt.neg, [c])


def test_a_host_and_its_gpu_may_not_both_make_a_value():
    host, gpu = ({c: {"fn": fn, "args": (a,)}} for fn in (pt.exp, pt.sin))
    with pytest.raises(ape.ApeError, match="'h' and 'h-gpu' make c differently"):
        ape.merge_cpu_gpu_dags("h", host, "h-gpu", gpu)
