from collections import Counter

import numpy as np
import pytensor.tensor as pt
import pytest

import ape
from ape.graph.recording import record_graph
from ape.scheduling.lowering.routines import lower
from ape.scheduling.lowering.steps import Copy, Free, Launch, Recv, Replay, Send, Slot, WaitCopy
from tests.graphs import HOST, random_placement
from tests.random_graphs import random_graph

TWO_HOSTS = ape.Cluster(
    HOST
    | {"cpu-2-gpu": {"type": "gpu", "host": "cpu", "device": 1}}
    | {"far": {"type": "cpu"}, "far-gpu": {"type": "gpu", "host": "far"}}
)


def steps_for(graph, placement, cluster, replayable=()):
    routines = lower(record_graph(graph), cluster, placement, graph.nodes, replayable)
    return {host: routine.steps for host, routine in routines.items()}


def test_a_product_on_the_gpu():
    x = pt.dmatrix("x")
    graph = ape.from_theano([x], x @ x, {x: (2, 2)})
    x, x_up = Slot("x", "cpu"), Slot("x", "cpu-gpu")
    out, out_up = Slot("Dot_1", "cpu"), Slot("Dot_1", "cpu-gpu")
    assert steps_for(graph, {"Dot_1": "cpu-gpu"}, ape.Cluster(HOST)) == {
        "cpu": [
            *(Copy(x, x_up), Free(x)),
            *(Launch("Dot_1", "cpu-gpu", (x_up, x_up), (out_up,)), Free(x_up)),
            *(Copy(out_up, out), WaitCopy(out_up, out), Free(out_up)),
        ]
    }


def test_shapes_and_scalar_constants_are_never_copied():
    x = pt.dmatrix("x")
    graph = ape.from_theano([x], (x / x.shape[0] + 2).reshape((x.size // 2, 2)), {x: (2, 2)})
    steps = steps_for(graph, dict.fromkeys(graph.nodes, "cpu-gpu"), ape.Cluster(HOST))["cpu"]
    assert [step.source.value for step in steps if isinstance(step, Copy)] == ["x", graph.nodes[-1]]


def test_small_copies_do_not_end_a_segment():
    x, y = pt.dvectors("x", "y")
    graph = ape.from_theano([x, y], [pt.sin(x), pt.sin(x) + y], {x: (2,), y: (2,)}, rewrite=False)
    placement = dict.fromkeys(graph.nodes, "cpu-gpu")
    steps = steps_for(graph, placement, ape.Cluster(HOST), graph.nodes)["cpu"]
    kinds = [type(step) for step in steps if not isinstance(step, Free)]
    assert kinds == [Copy, Copy, Replay, Copy, Copy, WaitCopy, WaitCopy]


@pytest.mark.parametrize("seed", range(15))
def test_each_slot_is_filled_once_and_all_but_the_outputs_are_freed(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs, _ = random_graph(rng)
    graph = ape.from_theano(inputs, outputs, dict.fromkeys(inputs, (4, 4)), rewrite=False)
    lists = steps_for(graph, random_placement(rng, graph, TWO_HOSTS), TWO_HOSTS)
    steps = [step for own in lists.values() for step in own]
    filled = Counter(step.destination for step in steps if isinstance(step, Copy | Recv))
    filled.update(slot for step in steps if isinstance(step, Launch) for slot in step.outputs)
    given = {Slot(graph.names[value], "cpu") for value in graph.samples}
    assert set(filled.values()) == {1}
    assert not given & filled.keys()
    kept = {Slot(graph.names[value], "cpu") for value in graph.outputs}
    freed = {step.slot for step in steps if isinstance(step, Free)}
    assert filled.keys() - freed == kept - given
    sends, receives = (
        {(s.source, s.destination) for s in steps if isinstance(s, k)} for k in (Send, Recv)
    )
    assert sends == receives
