import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.frontends.loading import example_names
from tests.graphs import HOST, assert_all_match, by_ape, by_pytensor, random_placement
from tests.placed import run_placed
from tests.random_graphs import random_graph

CPUS = {name: {"type": "cpu"} for name in "abc"}
GPUS = {name: {"type": "gpu", "host": name[0]} for name in ("a-gpu", "b-gpu")}


@pytest.mark.parametrize("machines", [CPUS, pytest.param(CPUS | GPUS, marks=pytest.mark.device)])
@pytest.mark.parametrize("seed", range(10))
def test_the_parts_together_give_the_unsplit_outputs(seed, machines):
    rng, cluster = np.random.default_rng(seed), ape.Cluster(machines)
    inputs, outputs, values = random_graph(rng)
    graph = ape.from_theano(
        inputs, outputs, None, dict(zip(inputs, values, strict=True)), rewrite=seed % 2
    )
    expected = by_pytensor(inputs, outputs, values)
    for turn in range(5):
        placement, replayable = random_placement(rng, graph, cluster), graph.nodes * (turn % 2)
        outputs = run_placed(graph, placement, cluster, rng, 1 + 2 * (turn % 2), replayable)
        assert_all_match(outputs, expected)


@pytest.mark.parametrize("seed", range(10))
def test_values_that_pass_through_other_hosts_never_deadlock(seed):
    rng = np.random.default_rng(seed)
    ring = dict.fromkeys(zip("abcd", "bcda", strict=True), "mpi")
    cluster = ape.Cluster({name: {} for name in "abcd"}, ring)
    inputs, outputs, values = random_graph(rng)
    graph = ape.from_theano(inputs, outputs, None, dict(zip(inputs, values, strict=True)))
    expected = by_pytensor(inputs, outputs, values)
    for _ in range(10):
        placement = random_placement(rng, graph, cluster)
        assert_all_match(run_placed(graph, placement, cluster, rng), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("name", [name for name in example_names() if name != "llm"])
def test_random_placements_of_the_examples(rng, name):
    cluster = ape.Cluster(CPUS | GPUS)
    if name == "pycuda_kernel":
        pytest.importorskip("pycuda")
        cluster = ape.Cluster(HOST)  # PyCUDA aborts if a thread that has used it ends
    graph = ape.load_graph(name)
    expected = by_ape(graph, "cpu")
    for _ in range(3):
        assert_all_match(
            run_placed(graph, random_placement(rng, graph, cluster), cluster), expected
        )


@pytest.mark.device
@pytest.mark.parametrize("rows", [41, 301, 2051])  # streamed, in one chunk and a part, and in many
def test_large_views_cross_a_gpus_link_whole(rng, rows):
    x = pt.dmatrix("x")
    outputs = [view[1:] for view in (x, x.T, x[::-1], x[:, ::2])]
    data = rng.normal(size=(rows, 1001))
    graph = ape.from_theano([x], outputs, None, {x: data}, rewrite=False)
    last = {graph.names[value] for value in graph.outputs}
    placement = {node: "cpu-gpu" if node in last else "cpu" for node in graph.nodes}
    actual = run_placed(graph, placement, ape.Cluster(HOST))
    assert_all_match(actual, by_pytensor([x], outputs, [data]))


def test_a_graph_with_no_nodes():
    x = pt.dvector("x")
    assert_all_match(by_ape(ape.from_theano([x], [x, x], None, {x: [1.0]}), "cpu"), [[1.0], [1.0]])


@pytest.mark.device
def test_a_node_with_no_gpu_form_is_named():
    x = pt.dmatrix("x")
    graph = ape.from_theano([x], pt.linalg.svd(x, compute_uv=False), {x: (2, 2)})
    with pytest.raises(ape.ApeError, match=r"SVD_1 can't run on cpu-gpu: .* no GPU kernel for SVD"):
        by_ape(graph, "cpu-gpu")
