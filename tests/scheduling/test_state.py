"""Planning for state that changes in place."""

import random

import msgspec
import pytest

import ape
from ape.costs.records import Cost
from ape.scheduling.schedulers.candidates import Planner
from tests.made_up import US, profile_of
from tests.scheduling.schedulers.random_profiles import random_profile
from tests.scheduling.schedulers.test_from_profiles import MIXED
from tests.scheduling.schedulers.test_lower_bounds import CLUSTERS, random_order
from tests.stateful import ROWS, stateful_graph

WIDTH = 1 << 15
CACHE_NBYTES = ROWS * WIDTH * 8


def decoding_graph():
    """Only a row is an output."""
    graph = stateful_graph(WIDTH, shifts=False)
    seen = graph.dag["seen"]["fn"]
    seen.on_cpu = lambda cache: cache.sum(0)
    return ape.Graph(**{**vars(graph), "outputs": ("seen",)})


@pytest.mark.parametrize("machine", MIXED.machines)
def test_state_stays_with_its_writer_and_is_counted_there_once(machine):
    profile = profile_of(decoding_graph(), MIXED)
    plan = ape.place(profile, dict.fromkeys(profile.nodes, machine))
    assert {transfer.value for transfer in plan.transfers} <= {"x", "seen_1"}
    assert CACHE_NBYTES < plan.execution.peak_nbytes[machine] < 1.5 * CACHE_NBYTES


def test_state_crosses_a_link_only_to_a_reader_elsewhere(tmp_path):
    profile = profile_of(decoding_graph(), MIXED)
    placement = dict.fromkeys(profile.nodes, "far-gpu") | {"position_1": "far", "seen_1": "far"}
    ape.place(profile, placement).save(tmp_path / "plan.json")
    moves = {(t.value, t.destination) for t in ape.Plan.load(tmp_path / "plan.json").transfers}
    assert {move for move in moves if move[0] in ("length", "count_1", "cache", "put_1")} == {
        ("length", "far"),
        ("put_1", "far"),
    }


@pytest.mark.parametrize("method", ["auto", "exact"])
def test_a_write_goes_where_its_readers_are_though_it_is_quicker_elsewhere(method):
    def cost(task, kind):
        slow_on = "cpu" if task.job.label == "seen" else "gpu"
        seconds = (50_000 if slow_on == "cpu" else 50) * US if kind == slow_on else US
        return Cost(seconds=seconds, host_seconds=US, replayable=True)

    if method == "exact":
        pytest.importorskip("ortools")
    plan = ape.schedule(profile_of(decoding_graph(), MIXED, cost), method)
    assert plan.placement["put_1"] == plan.placement["seen_1"] == "cpu-gpu"
    assert max(transfer.nbytes for transfer in plan.transfers) == WIDTH * 8


def with_state(profile, rng):
    """`y` becomes state. No bound cares whether its other readers come first."""
    graph, value, nodes = profile.record.graph, "y", []
    for node in graph.nodes:
        if value in node.inputs and not node.gpu_host_outputs and rng.random() < 0.7:
            written, value = {node.outputs[0]: value}, node.outputs[0]
            node = msgspec.structs.replace(node, views=written, overwrites=written)
        nodes.append(node)
    graph = msgspec.structs.replace(
        graph, inputs=("x", "weight"), updates={"y": value}, nodes=tuple(nodes)
    )
    return ape.Profile(msgspec.structs.replace(profile.record, graph=graph))


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_lower_bound_is_never_above_the_simulated_time(cluster):
    for seed in range(100):
        rng = random.Random(seed)
        profile = with_state(random_profile(seed, rng.randint(1, 10), CLUSTERS[cluster]), rng)
        planner = Planner(profile, {}, None)
        for replay in (True, False) * 2:
            placement = {node: rng.choice(planner.machines) for node in planner.nodes}
            way = placement, random_order(rng, planner.graph), replay
            simulated = planner.candidate(*way).simulation.seconds * (1 + 1e-9)
            bound = planner.lower_bounds.of(*way, limit_seconds=simulated)
            assert bound and bound.seconds <= simulated, seed


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"cache":"put_1"', '"cache":"seen_1"', "'put_1' overwrites a value that is not state"),
        ('"overwrites":{"put_1":"cache"}', '"overwrites":{"put_1":"x"}', "among its `views`"),
    ],
)
def test_a_profile_keeps_its_writes_and_refuses_wrong_ones(old, new, message, tmp_path):
    path = tmp_path / "profile.json"
    profile_of(stateful_graph(shifts=False), MIXED).save(path)
    assert ape.Profile.load(path).record.graph.writers == {
        "length": ["count_1"],
        "cache": ["put_1"],
    }
    path.write_text(msgspec.json.format(path.read_text(), indent=-1).replace(old, new))
    with pytest.raises(ape.ApeError, match=message):
        ape.Profile.load(path)
