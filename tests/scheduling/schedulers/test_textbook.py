"""The exact method's bound comes from the relaxation, which must never overcharge."""

import itertools
import random

import pytest
from msgspec.structs import replace

import ape
from ape.costs.context import Context, Penalties
from ape.scheduling.schedulers import textbook
from ape.scheduling.schedulers.candidates import Planner
from tests.made_up import US, profile_of
from tests.scheduling.schedulers.random_profiles import random_profile
from tests.scheduling.schedulers.test_lower_bounds import CLUSTERS, random_order
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, chain, costing


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_no_plan_takes_longer_in_the_relaxation_than_in_the_simulator(cluster):
    for seed in range(150):
        rng = random.Random(seed)
        planner = Planner(random_profile(seed, rng.randint(1, 6), CLUSTERS[cluster]), {}, None)
        problem, last = textbook.relaxation(planner, {}), len(planner.nodes) + 1
        for replay in (True, False) * 3:
            placement = {node: rng.choice(planner.machines) for node in planner.nodes}
            sequence = random_order(rng, planner.graph)
            tasks = [0, *(planner.nodes.index(node) + 1 for node in sequence), last]
            machines = [0, *map(planner.machines.index, placement.values()), 0]
            simulated = planner.candidate(placement, sequence, replay).simulation.seconds
            assert problem.in_this_order(tasks, machines).makespan <= simulated * (1 + 1e-9), seed


@pytest.mark.parametrize("seed", range(8))
def test_no_placement_beats_the_bound_whatever_the_penalties(seed):
    pytest.importorskip("ortools")
    profile = random_profile(seed, 5, CLUSTERS["one GPU"])
    plan = ape.schedule(profile, "exact", limit_seconds=5)
    every = itertools.product(profile.machines, repeat=5)
    best = min(ape.place(profile, dict(zip(profile.nodes, p, strict=True))).makespan for p in every)
    assert plan.bound <= min(best, plan.makespan) * (1 + 1e-9)


def test_the_bound_allows_for_nodes_that_are_quicker_among_gpu_steps():
    pytest.importorskip("ortools")
    profile = profile_of(chain(SMALL, 3), ONE_GPU, costing())  # 100 µs for each node on the CPU
    quicker = {"node": {"Sin_1": -90 * US, "Sin_3": -90 * US}}
    probes = Penalties(cpu_seconds=200 * US, gpu_steps=1, seconds=quicker)
    contexts = {"cpu-gpu": Context(all_gpu=probes, mixed=probes)}
    pins = {"Sin_1": "cpu", "Sin_3": "cpu"}
    plan = ape.schedule(ape.Profile(replace(profile.record, contexts=contexts)), "exact", pins=pins)
    assert 20 * US <= plan.bound <= plan.makespan < 200 * US
