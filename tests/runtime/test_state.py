import numpy as np
import pytest

import ape
from ape.graph.graph import program_of
from ape.graph.recording import record_graph
from ape.runtime.backends import LocalBackend
from ape.runtime.caller import Caller
from ape.runtime.measuring import _measure
from ape.runtime.preparing import prepare
from ape.runtime.state import rewound_state
from ape.runtime.tracing import Tracer
from tests.graphs import assert_all_match, random_placement
from tests.made_up import plan_for
from tests.placed import run_placed
from tests.runtime.test_executor import CPUS, GPUS
from tests.runtime.test_function import ANYWHERE, GPU, replays  # noqa: F401
from tests.stateful import ROWS, expected_steps, stateful_graph

BULKY = 4096


def assert_steps_match(f, rng, width=4, shifts=True, count=6):
    rows = rng.normal(size=(count, width))
    results = [f(row) for row in rows]
    for actual, expected in zip(results, expected_steps(rows, shifts), strict=True):
        assert_all_match(actual, expected)
    state = f.state()
    assert state.keys() == {"length", "cache"}
    assert_all_match([state["length"], state["cache"]], [np.array([count]), expected[-1]])


@ANYWHERE
def test_state_advances_once_in_each_call_and_is_reset(machine, rng, replays):  # noqa: F811
    graph = stateful_graph()
    with ape.function(graph, plan_for(graph, machine, replay=True)) as f:
        assert_steps_match(f, rng)
        f.state()["cache"][:] = np.nan
        assert not np.isnan(f.state()["cache"]).any()
        f.reset()
        assert_steps_match(f, rng)
    assert len(replays) == (11 if machine == GPU else 0)  # a reset keeps the CUDA graph
    assert not graph.samples["cache"].any()
    assert not graph.samples["length"].any()


@pytest.mark.device
@pytest.mark.parametrize("width", [4, BULKY])
def test_any_split_between_a_host_and_its_gpu(width, rng):
    graph = stateful_graph(width)
    for turn in range(16):
        placement = {node: str(rng.choice(["local", GPU])) for node in graph.nodes}
        with ape.function(graph, plan_for(graph, placement, replay=bool(turn % 4))) as f:
            assert_steps_match(f, rng, width)
            f.reset()
            assert_steps_match(f, rng, width, count=2)


@pytest.mark.parametrize("machines", [CPUS, pytest.param(CPUS | GPUS, marks=pytest.mark.device)])
def test_any_split_among_hosts(machines, rng):
    graph, cluster = stateful_graph(), ape.Cluster(machines)
    *_, expected = expected_steps([graph.samples["x"]] * 5)
    for turn in range(20):
        placement, replayable = random_placement(rng, graph, cluster), graph.nodes * (turn % 2)
        assert_all_match(run_placed(graph, placement, cluster, rng, 5, replayable), expected)


@ANYWHERE
def test_timed_calls_repeat_the_first_and_do_not_copy_the_cache(machine, monkeypatch):
    graph = stateful_graph(BULKY, shifts=False)
    prepared = prepare(graph, plan_for(graph, machine), None)
    assert prepared.parts[0].rewound == {"length"}
    monkeypatch.setattr(Tracer, "spans", lambda self: [])  # the stand-in has no clock
    resets, reset = [], Caller.reset
    monkeypatch.setattr(Caller, "reset", lambda self: resets.append(1) or reset(self))
    backend = LocalBackend(prepared.parts[0], None)
    measured = _measure(prepared, backend)
    backend.close()
    [expected] = expected_steps([graph.samples["x"]], shifts=False)
    assert_all_match(measured.first_outputs, expected)
    assert_all_match(measured.replayed_outputs, expected)
    assert len(resets) == 2  # at the start, and for the last call


def test_state_that_a_repeated_call_would_change_again_is_rewound():
    graph = stateful_graph(BULKY)
    assert rewound_state(program_of(graph), record_graph(graph)) == {"length", "cache"}


@ANYWHERE
def test_a_call_that_fails_after_a_write_says_so_until_a_reset(machine, rng):
    graph = stateful_graph()
    with ape.function(graph, plan_for(graph, machine)) as f:
        assert_steps_match(f, rng, count=ROWS)
        with pytest.raises(ape.ApeError, match=r"failed on .*state may be partly updated"):
            f(np.ones(4))
        for use in (lambda: f(np.ones(4)), f.state):
            with pytest.raises(ape.ApeError, match=r"an earlier call failed.*reset\(\)"):
                use()
        f.reset()
        assert_steps_match(f, rng)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_call_that_fails_before_any_write_changes_nothing(error, rng):
    graph, failures = stateful_graph(), []

    def position(length):
        if failures:
            raise failures.pop()
        return length.copy()

    graph.dag["position"]["fn"].on_cpu = position
    plan = plan_for(graph)
    failures.append(error)
    with ape.function(graph, plan) as f:
        with pytest.raises(ape.ApeError, match="has shape"):
            f(np.ones(5))
        with pytest.raises((ape.ApeError, KeyboardInterrupt)) as raised:
            f(np.ones(4))
        assert "state" not in str(raised.value)
        assert_steps_match(f, rng)
