import json
import statistics

import pytest
from msgspec.structs import replace

import ape
from ape.costs.records import Cost
from tests.costs.test_profile import SAMPLE
from tests.report.examples import HOSTILE, cost, made_up_profile, numbered, with_costs


def loaded(export, tmp_path):
    (tmp_path / "saga.json").write_text(export.text, encoding="utf-8")
    return ape.CostTable.load(tmp_path / "saga.json")


def test_times_in_proportion_lose_nothing(tmp_path):
    profile = made_up_profile(HOSTILE[:6])
    export = profile.to_saga()
    table = loaded(export, tmp_path)
    assert table.edges == dict.fromkeys(profile.edges, 1 << 20)
    for node in profile.nodes:
        for machine in profile.machines:
            expected = profile.compute_time(node, machine)
            assert table.compute_time(node, machine) == pytest.approx(expected)
    move = 1 << 20, "local-gpu", "local"
    assert table.transfer_time(*move) == pytest.approx(profile.transfer_time(*move))
    assert (export.compute.worst, export.transfers.worst) == pytest.approx((0, 0), abs=1e-9)


def test_what_is_lost_is_what_the_loaded_table_shows(tmp_path):
    profile = with_costs(made_up_profile(numbered(8)), "local-gpu", n0=cost(0.1), n1=cost(0))
    export = profile.to_saga()
    table = loaded(export, tmp_path)
    errors = [
        abs(table.compute_time(node, machine) / profile.compute_time(node, machine) - 1)
        for node in profile.nodes
        for machine in profile.machines
        if (node, machine) not in {("n1", "local-gpu"), ("n6", "local-gpu")}
    ]
    assert export.compute.mean == pytest.approx(statistics.mean(errors))
    assert export.compute.worst == pytest.approx(max(errors))
    assert (export.compute.impossible, export.compute.free) == (1, 1)
    assert f"{max(errors):,.0%} at worst" in export.losses[0]


def test_speeds_are_finite_and_a_link_that_failed_one_way_is_counted():
    export = ape.Profile.load(SAMPLE).to_saga()
    links = json.loads(export.text)["network"]["edges"]
    assert {link["speed"] for link in links if link["source"] == link["target"]} == {1e300}
    assert export.transfers.impossible == 2  # from b-gpu to b, and so to a


@pytest.mark.parametrize("count", [0, 1])
def test_a_graph_with_no_edges_and_machines_with_no_link(count, tmp_path):
    profile = ape.Profile(replace(made_up_profile(numbered(count)).record, links=()))
    table = loaded(profile.to_saga(), tmp_path)
    assert (table.nodes, table.transfer_time(1, *table.machines)) == (profile.nodes, float("inf"))


def test_a_node_with_no_time_is_not_given_one():
    profile = with_costs(made_up_profile(numbered(7)), "local", n6=Cost(reason="it crashed"))
    with pytest.raises(ape.ApeError, match="'n6' has no time on any machine"):
        profile.to_saga()
