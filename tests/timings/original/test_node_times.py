import math
import pickle

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.timings.original.node_times import NodeTimes

pytestmark = pytest.mark.filterwarnings("ignore:.*(noisy|drifted)")

x, y = INPUTS = [pt.dmatrix("x"), pt.dmatrix("y")]
OUTPUTS = [pt.dot(x + 1, 2 * y)]
SHAPES = {x: (1000, 1000), y: (1000, 1000)}
TWO_WORKERS = {name: {"type": "cpu", "address": "localhost"} for name in "ab"}
WITH_A_GPU = TWO_WORKERS | {"a-gpu": {"type": "gpu", "host": "a"}}


def assert_times_every_node(times):
    assert set(times) == set(map(str, ape.list_of_nodes(INPUTS, OUTPUTS)))
    assert all(type(seconds) is float and seconds < math.inf for seconds in times.values())


def test_compute_time_on_machine():
    times = ape.compute_time_on_machine(INPUTS, OUTPUTS, SHAPES, "localhost", 3)
    assert_times_every_node(times)
    assert times[OUTPUTS[0].owner] == max(times.values())


@pytest.mark.mpi
def test_comptime_dict_cpu_measures_each_group_of_cpus():
    times = ape.comptime_dict_cpu(INPUTS, OUTPUTS, SHAPES, 3, WITH_A_GPU)
    assert list(times) == [("a",), ("b",)]
    assert_times_every_node(times["b",])
    node = OUTPUTS[0].owner
    assert ape.make_runtime_function(times)(node, "b") == times["b",][str(node)]


def test_comptime_dict_gpu_leaves_out_cpus():
    assert ape.comptime_dict_gpu(INPUTS, OUTPUTS, SHAPES, 3, TWO_WORKERS) == {}


@pytest.mark.gpu
@pytest.mark.mpi
def test_comptime_dict_for_two_workers_and_a_gpu():
    times = ape.comptime_dict(INPUTS, OUTPUTS, SHAPES, 3, WITH_A_GPU, [("a", "b"), ("a-gpu",)])
    assert list(times) == [("a", "b"), ("a-gpu",)]
    for group in times:
        assert_times_every_node(times[group])
    runtime = ape.make_runtime_function(times)
    assert runtime(OUTPUTS[0].owner, "a-gpu") < runtime(OUTPUTS[0].owner, "b")


def test_comptime_run_gives_one_result_for_each_graph():
    a, b = inputs = [pt.dmatrix("x"), pt.dmatrix("y")]
    outputs = [pt.dot(a + 1, 2 * b)]
    nodes = ape.list_of_nodes(inputs, outputs)
    ape.give_variables_names([v for node in nodes for v in (*node.inputs, *node.outputs)])
    shapes = ape.shape_of_variables(inputs, outputs, {a: (1000, 1000), b: (1000, 1000)})
    by_name = {variable.name: shape for variable, shape in shapes.items()}
    assert ape.comptime_run(by_name, 10, ape.graph_iter(nodes), lambda *_: 1) == [1] * len(nodes)


def test_comptime_run_hands_over_data_that_fit():
    def describe(inputs, outputs, data, niter):
        return [(v.name, a.shape, a.dtype) for v, a in zip(inputs, data, strict=True)], niter

    graphs = list(ape.graph_iter([(x + y).owner]))
    [seen] = ape.comptime_run({"x": (2, 3)}, 5, graphs, describe, input_values={"y": np.eye(2, 3)})
    assert seen == ([("x", (2, 3), "float64"), ("y", (2, 3), "float64")], 5)
    with pytest.raises(ape.ApeError, match="y has no shape"):
        ape.comptime_run({"x": (2, 3)}, 5, graphs, describe)


def test_nodes_that_print_alike_keep_their_own_times():
    first, second, stranger = (pt.exp(x).owner for _ in range(3))
    times = NodeTimes({first: 1.0, second: 2.0})
    assert times == {str(first): 1.0, f"{first} #2": 2.0} == pickle.loads(pickle.dumps(times))
    assert (times[second], times.get(second), second in times) == (2.0, 2.0, True)
    runtime = ape.make_runtime_function({("a", "b"): times, ("c",): dict(times)})
    assert runtime(second, "b") == 2.0
    for node, machine in ((stranger, "a"), (second, "c"), ("Dot", "a"), (first, "d")):
        with pytest.raises(ape.ApeError):
            runtime(node, machine)
