import itertools
import json
import math
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app

HERE = Path(__file__).parent
needs_or_tools = pytest.mark.skipif(not find_spec("ortools"), reason="needs OR-Tools")

# Figure 3 of Topcuoglu, Hariri and Wu (IEEE TPDS, 2002): each task's times, and each edge's.
TIMES = (
    "14 16 9, 13 19 18, 11 13 19, 13 8 17, 12 13 10, 13 16 9, 7 15 11, 5 11 14, 18 12 20, 21 7 16"
)
EDGES = """1 2 18, 1 3 12, 1 4 9, 1 5 11, 1 6 14, 2 8 19, 2 9 16, 3 7 23, 4 8 27, 4 9 23, 5 9 13,
6 8 15, 7 10 17, 8 10 11, 9 10 13"""
PAPER = ape.CostTable(
    "abc",
    {
        str(i): dict(zip("abc", map(int, row.split()), strict=True))
        for i, row in enumerate(TIMES.split(","), 1)
    },
    [(a, b, int(size)) for a, b, size in map(str.split, EDGES.split(","))],
)

#  p ─5→ q      r
SMALL = {
    "machines": ["a", "b"],
    "compute": {"p": {"a": 1, "b": 9}, "q": {"a": 9, "b": 1}, "r": {"a": None, "b": 2}},
    "edges": [["p", "q", 5]],
}


def random_table(rng, size):
    machines = list("abc")

    def times():
        row = {m: rng.choice([0, math.inf, rng.uniform(0, 9)], p=[0.1, 0.1, 0.8]) for m in machines}
        return row if min(row.values()) < math.inf else times()

    pairs = [pair for pair in itertools.combinations(range(size), 2) if rng.random() < 0.3]
    return ape.CostTable(
        machines,
        {f"t{i}": times() for i in rng.permutation(size)},
        [(f"t{a}", f"t{b}", rng.uniform(0, 9)) for a, b in pairs],
        {ends: rng.uniform(0.5, 2) for ends in itertools.permutations(machines, 2)},
    )


def validate(table, plan):
    by_node = {s.node: (machine, s) for machine, own in plan.order.items() for s in own}
    assert by_node.keys() == set(table.nodes)
    for machine, scheduled in by_node.values():
        assert scheduled.end - scheduled.start == pytest.approx(
            table.compute_time(scheduled.node, machine)
        )
    for own in plan.order.values():
        assert all(a.end <= b.start for a, b in itertools.pairwise(own))
    crossing = 0
    for (source, target), size in table.edges.items():
        (there, made), (here, used) = by_node[source], by_node[target]
        assert made.end + table.transfer_time(size, there, here) <= used.start + 1e-9
        crossing += there != here
    assert len(plan.transfers) == crossing


@needs_or_tools
def test_the_papers_example():
    heft, auto, exact = (ape.schedule(PAPER, method) for method in ("heft", "auto", "exact"))
    assert (heft.makespan, exact.makespan, exact.bound) == (80, 73, 73)
    assert auto.makespan <= 76
    assert auto == ape.schedule(PAPER)
    assert heft.alternatives == {"a": 127, "b": 130, "c": 143}


def test_heft_fills_a_gap():
    table = ape.CostTable(**SMALL | {"compute": SMALL["compute"] | {"q": {"a": 99, "b": 1}}})
    assert [scheduled.node for scheduled in ape.schedule(table, "heft").order["b"]] == ["r", "q"]


@needs_or_tools
@pytest.mark.parametrize("seed", range(15))
def test_every_schedule_is_valid_and_none_is_worse_than_the_last(seed):
    table = random_table(np.random.default_rng(seed), seed % 10)
    plans = heft, auto, exact = [ape.schedule(table, m) for m in ("heft", "auto", "exact")]
    for plan in plans:
        validate(table, plan)
        validate(table, ape.place(table, plan.placement))
        order = {
            machine: [scheduled.node for scheduled in own] for machine, own in plan.order.items()
        }
        assert ape.place(table, plan.placement, order).makespan <= plan.makespan + 1e-9
    assert (
        exact.makespan <= auto.makespan <= min([heft.makespan, *auto.alternatives.values()]) + 1e-9
    )
    assert exact.bound <= exact.makespan


@needs_or_tools
@pytest.mark.parametrize("seed", range(3))
def test_exact_agrees_with_trying_everything(seed):
    table, best = random_table(np.random.default_rng(seed), 4), math.inf
    for machines in itertools.product(table.machines, repeat=4):
        for order in itertools.permutations(table.nodes):
            try:
                plan = ape.place(table, dict(zip(table.nodes, machines, strict=True)), order)
            except ape.ApeError:
                continue
            best = min(best, plan.makespan)
    plan = ape.schedule(table, "exact")
    assert plan.bound <= best + 1e-9
    assert (plan.makespan, plan.bound) == pytest.approx((best, best), rel=1e-4)


@pytest.mark.parametrize("method", ["heft", "auto", pytest.param("exact", marks=needs_or_tools)])
def test_machines_with_no_link_between_them_have_no_plan(method):
    compute = {"p": {"a": 1, "b": None}, "q": {"a": None, "b": 1}}
    with pytest.raises(ValueError, match=r"no feasible plan.*link"):
        ape.schedule(ape.CostTable("ab", compute, [("p", "q", 0)], {}), method)


@pytest.mark.parametrize(
    ("changes", "order", "cause"),
    [
        ({"r": "a"}, None, "'r' can't run on 'a'"),
        ({"r": "c"}, None, "unknown machine 'c'"),
        ({"s": "a"}, None, "unknown node 's'"),
        ({}, "pq", "leaves out node 'r'"),
        ({}, "pqrr", "'r' twice"),
        ({}, "qpr", "deadlock.*p needs q"),
        ({}, 5, "an order must be a list of nodes, not int"),
        ({}, {"b": "pqr", "c": ""}, "unknown machine, 'c'"),
        ({}, {"a": "pqr"}, "'p' is placed on 'b', not 'a'"),
    ],
)
def test_a_bad_placement_names_the_culprit(changes, order, cause):
    with pytest.raises(ape.ApeError, match=cause):
        ape.place(ape.CostTable(**SMALL), dict.fromkeys("pqr", "b") | changes, order)


def test_the_command_saves_the_plan_that_later_releases_must_load(tmp_path):
    (tmp_path / "costs.json").write_text(json.dumps(SMALL), "utf-16")
    words = ["schedule", str(tmp_path / "costs.json"), "-o", str(tmp_path / "plan.json")]
    assert "makespan 7, by auto" in CliRunner().invoke(app, words).stdout
    assert ape.Plan.load(tmp_path / "plan.json") == ape.Plan.load(HERE / "plan_v1.json")
    (tmp_path / "plan.json").write_text('{"format": "ape-plan", "version": 2}')
    with pytest.raises(ValueError, match="a newer ape"):
        ape.Plan.load(tmp_path / "plan.json")


def test_scheduling_loads_nothing_heavy():
    script = f"import sys, ape; ape.schedule(ape.CostTable(**{SMALL})); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"apecore", "mpi4py", "numpy", "ortools", "pytensor"} & set(loaded)
