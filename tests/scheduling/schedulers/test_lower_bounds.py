"""The search skips a placement on its bound, so no bound may be above the simulator's."""

import random

import pytest

from ape.scheduling.schedulers import orders
from ape.scheduling.schedulers.candidates import Planner
from ape.scheduling.schedulers.list_scheduling import ListScheduler
from benchmarks.task_graphs import generated_case, round_robins
from tests.scheduling.schedulers.random_profiles import random_profile

CLUSTERS = {
    "hosts": dict.fromkeys("adbc"),
    "one GPU": {"a": None, "g": "a"},
    "two GPUs": {"a": None, "g": "a", "h": "a"},
    "hosts with GPUs": {"a": None, "b": None, "c": None, "g": "a", "h": "c"},
}


def random_order(rng, graph):
    shuffled = rng.sample(list(graph.parents), len(graph.parents))
    return orders.nearest_to_listed({node: graph.parents[node] for node in shuffled})


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_lower_bound_is_never_above_the_simulated_time(cluster):
    for seed in range(150):
        rng = random.Random(seed)
        planner = Planner(random_profile(seed, rng.randint(1, 14), CLUSTERS[cluster]), {}, None)
        for replay in (True, False) * 3:
            weights = [rng.random() ** 3 for _ in planner.machines]
            placement = {n: rng.choices(planner.machines, weights)[0] for n in planner.nodes}
            way = placement, random_order(rng, planner.graph), replay
            simulated = planner.candidate(*way).simulation.seconds * (1 + 1e-9)
            bound = planner.lower_bounds.of(*way, limit_seconds=simulated)
            assert bound and bound.seconds <= simulated, seed


@pytest.mark.parametrize("seed", range(5))
def test_between_hosts_with_no_overheads_the_lower_bound_is_the_simulated_time(seed):
    case = generated_case(seed, 120, 4, has_gpus=False)
    planner = Planner(case.profile, {}, None)
    for placement in round_robins(case):
        way = placement, planner.nodes, False
        simulated = planner.candidate(*way).simulation.seconds
        assert planner.lower_bounds.of(*way).seconds == pytest.approx(simulated, rel=0.01)
        assert planner.lower_bounds.of(*way, limit_seconds=simulated / 4) is None


@pytest.mark.parametrize("seed", range(20))
def test_list_scheduling_gives_a_topological_order_and_that_orders_lower_bound(seed):
    rng = random.Random(seed)
    planner = Planner(random_profile(seed, 30, CLUSTERS["hosts with GPUs"]), {}, None)
    placement = {node: rng.choice(planner.machines) for node in planner.nodes}
    found = ListScheduler(planner.lower_bounds, planner.nodes, placement, True).run()
    position = found.sequence.index
    assert sorted(found.sequence) == sorted(planner.nodes)
    assert all(position(parent) < position(child) for parent, child in planner.graph.edges)
    assert found.seconds == planner.lower_bounds.of(placement, found.sequence, True).seconds
