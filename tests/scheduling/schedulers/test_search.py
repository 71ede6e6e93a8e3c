"""`auto` against the placements that a user would try, each timed by `ape.place`."""

import contextlib
import itertools
import math
import os
import random
import subprocess
import sys

import pytest

import ape
from ape.scheduling.schedulers import search, shortlist
from benchmarks.task_graphs import (
    SHAPES,
    Case,
    as_table,
    contiguous_splits,
    generated_case,
    round_robins,
)
from tests.manual import ROOT
from tests.scheduling.schedulers.random_profiles import random_profile
from tests.scheduling.schedulers.test_lower_bounds import CLUSTERS


def best_simple_seconds(case, costs=None, pins=None, **options):
    least = math.inf
    for placement in itertools.chain(round_robins(case), contiguous_splits(case)):
        with contextlib.suppress(ValueError):  # it doesn't fit
            plan = ape.place(costs or case.profile, placement | (pins or {}), **options)
            least = min(least, plan.makespan)
    return least


@pytest.fixture
def no_budget(monkeypatch):
    """Leaves only what `auto` does on a graph of any size."""
    monkeypatch.setattr(search, "_MOST_STEPS", 0)
    monkeypatch.setattr(shortlist, "_STAGE_BUDGET", 0)


@pytest.mark.parametrize("seed", range(len(SHAPES)))
def test_auto_is_no_worse_than_a_simple_placement(seed):
    case = generated_case(seed, 100, [2, 5, 16][seed % 3])
    assert ape.schedule(case.profile).makespan <= best_simple_seconds(case)


@pytest.mark.parametrize("cluster", CLUSTERS)
@pytest.mark.parametrize("seed", range(4))
def test_that_holds_with_no_budget_whatever_the_costs_and_pins(seed, cluster, no_budget):
    profile, rng = random_profile(seed, 25, CLUSTERS[cluster]), random.Random(seed)
    pins = {node: rng.choice(profile.machines) for node in rng.sample(profile.nodes, seed)}
    plan = ape.schedule(profile, pins=pins)
    assert plan.placement.items() >= pins.items()
    assert plan.makespan <= best_simple_seconds(Case("", profile, range(25)), pins=pins)
    assert plan.makespan <= ape.schedule(profile, "heft", pins=pins).makespan


@pytest.mark.parametrize("seed", range(4))
def test_that_holds_under_caps_that_only_just_admit_a_split(seed, no_budget):
    case = generated_case(seed, 60, 4)
    caps = ape.place(case.profile, next(contiguous_splits(case))).execution.peak_nbytes
    plan = ape.schedule(case.profile, memory=caps)
    assert all(nbytes <= caps[machine] for machine, nbytes in plan.execution.peak_nbytes.items())
    assert plan.makespan <= best_simple_seconds(case, memory=caps) < math.inf


@pytest.mark.parametrize("seed", range(3))
def test_that_holds_for_a_cost_table(seed, monkeypatch):
    monkeypatch.setattr("ape.scheduling.schedulers.annealing._MOST_TRIALS", 0)
    case = generated_case(seed, 100, 4, has_gpus=False)
    table = as_table(case.profile)
    assert ape.schedule(table).makespan <= best_simple_seconds(case, table)


def test_one_seed_gives_one_plan_whatever_the_hash_seed():
    code = (
        "import ape; from benchmarks.task_graphs import generated_case as case;"
        "print(ape.schedule(case(2, 60, 6, has_gpus=True).profile, seed=3).to_records())"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": hashing}
        )
        for hashing in "12"
    )
    assert b"n59" in first and first == second


@pytest.mark.parametrize("method", ["auto", "heft", "exact", "given"])
def test_every_method_gives_an_interval(method):
    if method == "exact":
        pytest.importorskip("ortools")
    profile = random_profile(0, 4, CLUSTERS["one GPU"])
    for_profile, for_table = (
        ape.place(costs, dict.fromkeys(costs.nodes, "a"))
        if method == "given"
        else ape.schedule(costs, method)
        for costs in (profile, ape.CostTable(["a", "b"], {"p": {"a": 3, "b": 9}}))
    )
    low, high = for_profile.interval
    assert for_profile.makespan / 2 < low < for_profile.makespan < high < for_profile.makespan * 2
    assert for_table.interval == (3, 3)
