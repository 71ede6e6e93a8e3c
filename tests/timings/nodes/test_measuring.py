"""What the cost database may answer for, and what must be measured again."""

import dataclasses
import json
import shutil
import time
import zlib
from pathlib import Path

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

import ape
from ape.costs.records import Cost
from ape.graph.graph import program_of
from ape.timings.nodes.evaluating import Evaluator
from ape.timings.nodes.measuring import evaluation_key
from tests.timings import toys
from tests.timings.toys import profile_here

CALLS = []
RELEASED_NODE_TIMES = Path(__file__).with_name("node_times_v1.txt")


def counted(x):
    CALLS.append(None)
    return x + 1


def calls_to_profile(graph, **options):
    CALLS.clear()
    profile_here(graph, **options)
    return len(CALLS)


def with_input(graph, x):
    return dataclasses.replace(graph, samples={"x": x})


def test_another_graph_gets_the_looped_time_and_not_the_time_in_sequence():
    alone = toys.graph(y=(np.sin, "x"))
    first = profile_here(alone).cost("sin_1", "local")
    other = profile_here(toys.graph(y=(np.cos, "x"), z=(np.sin, "y")))
    assert other.cost("sin_1", "local").looped_seconds == first.looped_seconds
    assert other.cost("sin_1", "local").age_seconds is None
    again = profile_here(alone).cost("sin_1", "local")
    assert (again.seconds, again.age_seconds is not None) == (first.seconds, True)


def test_a_fully_cached_profile_evaluates_nothing():
    graph = toys.graph(y=(counted, "x"), z=(np.transpose, "y"))
    first = profile_here(graph)
    assert calls_to_profile(graph) == 0
    again = profile_here(graph).record
    assert (again.graph, again.op_keys) == (first.record.graph, first.record.op_keys)
    assert calls_to_profile(graph, fresh=True) > 3


def test_other_values_are_evaluated_once_and_timed_only_if_their_keys_differ():
    graph = toys.graph(y=(counted, "x"))
    profile_here(graph)
    assert calls_to_profile(with_input(graph, np.linspace(5, 6, 100))) == 1
    assert calls_to_profile(with_input(graph, np.full(100, 1e-310))) > 3


def test_a_shape_that_depends_on_values_follows_them():
    graph = toys.graph(y=(np.unique, "x"))
    for x in (np.arange(9.0), np.zeros(9), np.arange(9.0)):
        assert profile_here(with_input(graph, x)).value("unique_1").shape == np.unique(x).shape


def test_the_evaluation_key_covers_strides_shared_memory_and_vast_broadcasts():
    x, y = pt.dmatrices("x", "y")
    program = program_of(ape.from_theano([x, y], x + y, {x: (2, 2), y: (2, 2)}))

    def key(first, second):
        return evaluation_key(dataclasses.replace(program, samples={"x": first, "y": second}))

    a, b = np.ones((2, 2)), np.ones((2, 2))
    vast = [np.broadcast_to(value, (10**6, 10**6)) for value in (1.0, 2.0)]
    keys = [key(a, b), key(a, a), key(a, b.T), key(a, 2 * b), *(key(a, each) for each in vast)]
    assert len(set(keys)) == len(keys)
    assert key(a, b) == key(b, a)


def test_a_pytorch_graph_is_cached_for_its_weights_and_math_mode(monkeypatch):
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(8, 8)

    def key():
        return evaluation_key(program_of(ape.from_torch(model, (torch.ones(8, 8),))))

    keys = [key(), key()]
    model.weight.data.mul_(2)
    keys.append(key())
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert len({*keys, key()}) == 3


class Pause(Op):
    """Its time is decided by what no hash of its code or its properties would see."""

    __props__, itypes, otypes = (), [pt.dvector], [pt.dvector]
    seconds = 0.0

    def perform(self, node, args, cells):
        time.sleep(self.seconds)
        cells[0][0] = args[0].copy()


def test_a_users_op_is_timed_in_every_run_and_so_are_its_neighbours_in_sequence(monkeypatch):
    x = pt.dvector("x")
    graph = ape.from_theano([x], Pause()(pt.exp(x)), {x: (3,)}, rewrite=False)
    before = profile_here(graph).cost("Exp_1", "local")
    monkeypatch.setattr(Pause, "seconds", 0.02)
    after = profile_here(graph)
    pause, exp = after.cost("Pause_1", "local"), after.cost("Exp_1", "local")
    assert min(pause.seconds, pause.looped_seconds or pause.seconds) >= 0.02
    assert (exp.looped_seconds, exp.age_seconds) == (before.looped_seconds, None)


def test_users_ops_share_a_time_only_if_they_are_one_object():
    x, one, other = pt.dvector("x"), Pause(), Pause()
    program = program_of(ape.from_theano([x], other(one(one(x))), {x: (3,)}, rewrite=False))
    keys = [each.key for each in map(Evaluator(program, "numpy").evaluate, program.nodes)]
    assert keys[0].signature == keys[1].signature != keys[2].signature


def test_a_custom_pytorch_op_is_a_users_op():
    torch = pytest.importorskip("torch")

    @torch.library.custom_op("ape_tests::negated", mutates_args=())
    def negated(x: torch.Tensor) -> torch.Tensor:
        return -x

    class Model(torch.nn.Module):
        def forward(self, x):
            return negated(x.exp())

    negated.register_fake(torch.empty_like)
    program = program_of(ape.from_torch(Model(), (torch.ones(3),)))
    assert [node.job.user_op for node in program.nodes] == [None, "ape_tests.negated"]


@pytest.fixture
def released_table():
    """Where the first release kept this host's node times."""
    session = toys.session(frontend=toys.frontend_of())
    host = session.machines["local"]
    described = [(host.hardware, host.versions, host.environment)] * 2
    path = session.cache.path_of(Cost, (described, "numpy", "hot", "host clock, in sequence"))
    path.parent.mkdir(parents=True)
    return Path(shutil.copy(RELEASED_NODE_TIMES, path))


def test_a_released_cache_gives_its_looped_times_and_no_others(released_table):
    graph = toys.graph(y=(np.sin, "x"), z=(np.add, "y", "y"))
    costs = profile_here(graph).record.costs["local"]
    lines = RELEASED_NODE_TIMES.read_text().split("\n")[1:]
    entries = [json.loads(line.partition(" ")[2]) for line in lines]
    in_sequence = {key: cost for key, _, cost in entries if "looped_seconds" in cost}
    assert costs.keys() == in_sequence.keys()
    for signature, old in in_sequence.items():
        assert costs[signature].looped_seconds == old["looped_seconds"]
        assert costs[signature].seconds != old["seconds"]
    assert released_table.read_bytes() == RELEASED_NODE_TIMES.read_bytes()


def test_a_released_time_from_a_shared_gpu_is_left_behind(released_table):
    body = b'["a",0,{"seconds":1,"samples":9,"warnings":["another process is using this GPU"]}]'
    released_table.write_bytes(b"%08x %s" % (zlib.crc32(body), body))
    assert not toys.session(frontend=toys.frontend_of()).node_table("local").recalled
