import math

import pytest
from msgspec.structs import replace

import ape
from ape.costs.comparing.comparison import Item, compare
from ape.costs.comparing.repeats import load_best
from ape.costs.records import Cost
from tests.report.examples import cost, made_up_profile, numbered, with_costs

BASE = with_costs(made_up_profile(numbered(12)), "local", **dict.fromkeys(numbered(12), cost(1e-3)))


def later(profile=BASE, **fields):
    return ape.Profile(replace(profile.record, created="2026-02-02T00:00:00+00:00", **fields))


def changed(machine="local", **costs):
    return later(with_costs(BASE, machine, **costs))


def verdicts(old, new, name="n0"):
    return {row.kind: row.verdict for row in compare(old, new).rows if row.name == name}


def with_node(profile, number, **fields):
    nodes = list(profile.record.graph.nodes)
    nodes[number] = replace(nodes[number], **fields)
    costs = {m: {"new": cost(5e-3)} | own for m, own in profile.record.costs.items()}
    return later(profile, graph=replace(profile.record.graph, nodes=tuple(nodes)), costs=costs)


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (cost(1.02e-3), "same"),
        (cost(1.1e-3), "slower"),
        (cost(0.9e-3), "faster"),
        (cost(1.1e-3, spread_seconds=2e-4), "noisy"),
        (cost(1e-3, spread_seconds=5e-4), "noisy"),
        (cost(1.1e-3, spread_seconds=6e-5), "slower"),
        (cost(1.1e-3, spread_seconds=6e-5, samples=3), "noisy"),
        (cost(1.07e-3), "slower"),
        (cost(1.07e-3, warnings=("it drifted",)), "noisy"),
        (cost(1.1e-3, warnings=("it drifted",)), "slower"),
        (cost(1.2e-3, looped_seconds=1e-3), "same"),  # only the new one was timed in sequence
        (Cost(reason="it crashed", failed=True), "lost"),
    ],
)
def test_a_cpu_times_verdict(new, verdict):
    assert verdicts(BASE, changed(n0=new))["cpu"] == verdict


def test_times_in_sequence_are_compared_when_both_have_them():
    old, new = (changed(n0=cost(seconds, looped_seconds=1e-3)) for seconds in (1.1e-3, 1.5e-3))
    assert verdicts(old, new)["cpu"] == "slower"


@pytest.mark.parametrize(
    ("new", "device", "launch"),
    [
        (cost(1.04e-4, host_seconds=2e-5), "slower", "same"),
        (cost(1e-4, host_seconds=4e-5), "same", "slower"),
        (cost(1e-4, host_seconds=4e-5, looped_seconds=2.1e-5), "same", "same"),
        (cost(1.04e-4, host_seconds=2e-5, method="another"), "same", "same"),
        (cost(1.1e-4, host_seconds=2e-5, warnings=("the GPU is shared",)), "slower", "same"),
        (Cost(reason="no GPU form"), "lost", None),
    ],
)
def test_a_gpu_node_has_two_verdicts(new, device, launch):
    old = with_costs(BASE, "local-gpu", n0=cost(1e-4, host_seconds=2e-5))
    found = verdicts(old, changed("local-gpu", n0=new))
    assert (found["device"], found.get("launch")) == (device, launch)


def test_the_gate_is_passed_only_by_a_clear_and_large_change():
    new = changed(n0=cost(1.08e-3), n2=Cost(reason="gone"))
    new = with_costs(new, "local-gpu", n1=cost(2e-3, spread_seconds=2e-3, host_seconds=2e-5))
    result = compare(BASE, new)
    assert [row.name for row in result.regressions(0.05)] == ["n2", "n0"]
    assert [row.name for row in result.regressions(0.1)] == ["n2"]
    assert compare(new, BASE).regressions(0) == []


@pytest.mark.parametrize("factor", [1.1, 1.5])
@pytest.mark.parametrize("machine", ["local", "local-gpu"])
@pytest.mark.parametrize(("count", "slowed"), [(1, 1), (4, 1), (12, 2), (12, 6), (70, 1)])
@pytest.mark.parametrize(
    "fields", [{}, {"age_seconds": 9}, {"samples": 5, "warnings": ("noisy",)}], ids=str
)
def test_slower_nodes_fail_unless_within_their_spread(factor, machine, count, slowed, fields):
    names = numbered(count)

    def regressions(spread):
        usual = cost(2e-5, spread_seconds=2e-5 * spread, **fields)
        old = with_costs(made_up_profile(names), machine, **dict.fromkeys(names, usual))
        slow = dict.fromkeys(names[:slowed], replace(usual, seconds=2e-5 * factor))
        return compare(old, later(with_costs(old, machine, **slow))).regressions(0.05)

    assert {row.name for row in regressions(0.03)} == set(names[:slowed])
    assert regressions(factor - 1) == []


def test_a_minor_node_can_fail_on_a_host_that_is_nearly_quiet():
    jitter = {name: cost(1e-3 * (1 + at / 300)) for at, name in enumerate(numbered(12))}
    old, new = changed(n0=cost(2e-5)), changed(**jitter | {"n0": cost(2.5e-5)})
    assert [row.name for row in compare(old, new).regressions(0.05)] == ["n0"]


def test_a_time_that_doubled_is_never_the_same():
    assert verdicts(changed(n0=cost(5e-7)), changed(n0=cost(1e-6)))["cpu"] == "noisy"


def test_a_disturbed_host_is_not_a_regression_but_a_slowdown_of_everything_is():
    burst = {name: cost(1e-3 * 1.13 ** (at // 2)) for at, name in enumerate(numbered(12)) if at}
    assert compare(BASE, changed(**burst)).regressions(0.05) == []
    [row] = compare(BASE, changed(**burst, n0=cost(3e-3))).regressions(0.05)
    assert row.name == "n0"
    everything = dict.fromkeys(numbered(12), cost(1.2e-3))
    assert len(compare(BASE, changed(**everything)).regressions(0.05)) == 12


def test_nodes_match_by_signature_whatever_their_names():
    result = compare(BASE, later(made_up_profile([f"other{n}" for n in range(11)])))
    assert {row.name for row in result.rows} >= {"other0", "other10"}
    assert (result.appeared, result.vanished) == ((), (Item("node", "n11"),))


def test_a_node_whose_code_changed_is_still_compared_and_another_op_is_not():
    assert verdicts(BASE, with_node(BASE, 0, signature="new"))["cpu"] == "slower"
    result = compare(BASE, with_node(BASE, 0, signature="new", op="Other"))
    assert result.appeared == result.vanished == (Item("node", "n0"),)


def test_links_match_by_their_ends_and_latency_is_told_from_bandwidth():
    up, down = BASE.record.links
    points = [replace(p, seconds=p.seconds * (1.5 if p.nbytes >> 20 else 1)) for p in up.points]
    links = replace(down, points=(), reason="it hung"), replace(up, points=tuple(points))
    rows = [row for row in compare(BASE, later(links=links)).rows if row.kind == "link"]
    assert [(row.place, row.verdict) for row in rows] == [
        ("local-gpu → local", "lost"),
        *(("local → local-gpu", verdict) for verdict in ("slower", "slower", "same", "same")),
    ]
    assert rows[1].name.endswith("MiB")
    assert compare(BASE, later(links=(up,))).vanished == (Item("link", "local-gpu → local"),)


def test_other_conditions_are_warned_of():
    cpu = BASE.machine("local")
    other = replace(cpu, hardware=cpu.hardware | {"threads": 8}, versions={"numpy": "3"})
    result = compare(BASE, later(machines=BASE.record.machines | {"local": other}))
    assert [(caveat.message, caveat.detail) for caveat in result.warnings] == [
        ("the hardware differs", "local: threads 4 → 8"),
        ("the versions differ", "local: numpy none → 3"),
    ]


def test_rows_from_the_cache_are_warned_of():
    result = compare(BASE, changed(n0=cost(1e-3, age_seconds=9), n1=cost(1.01e-3, age_seconds=9)))
    assert [row.name for row in result.rows if row.repeated] == ["n0"]
    assert [caveat.message.split(",")[0] for caveat in result.warnings] == [
        f"1 of {len(result.rows)} rows are the same cached measurement in both profiles",
        f"1 of {len(result.rows)} new times came from the cache",
    ]


def test_a_folder_gives_the_quickest_times_and_any_failure(tmp_path):
    with pytest.raises(ape.ApeError, match="holds no profile"):
        load_best(tmp_path)
    changed(n0=cost(9e-3), n1=cost(5e-4)).save(tmp_path / "1.json")
    changed(n2=Cost(reason="it crashed", failed=True)).save(tmp_path / "2.json")
    best = load_best(tmp_path)
    assert [best.compute_time(node, "local") for node in numbered(3)] == [1e-3, 5e-4, math.inf]
    assert best.links == BASE.links
    made_up_profile(numbered(3)).save(tmp_path / "3.json")
    with pytest.raises(ape.ApeError, match=r"1\.json and .*3\.json differ"):
        load_best(tmp_path)


@pytest.mark.filterwarnings("ignore::ape.errors.UnusedInputWarning")
def test_a_folder_counts_only_the_last_version_of_an_edited_node(tmp_path):
    with_node(BASE, 0, signature="new").save(tmp_path / "a.json")
    BASE.save(tmp_path / "b.json")
    assert load_best(tmp_path).compute_time("n0", "local") == 5e-3


def test_an_edited_node_is_compared_though_it_had_a_twin():
    twins = with_node(BASE, 3, signature="s0")
    assert verdicts(twins, with_node(BASE, 3, signature="new"), "n3")["cpu"] == "slower"


def test_more_nodes_of_one_signature_are_listed():
    few, many = (made_up_profile(numbered(count)) for count in (70, 72))
    added = (Item("node", "n70"), Item("node", "n71"))
    assert (compare(few, many).appeared, compare(many, few).vanished) == (added, added)


def test_a_link_that_is_slower_only_for_the_largest_values():
    def slowed(point):
        return replace(point, seconds=point.seconds * (10 if point.nbytes >= 16 << 20 else 1))

    links = [replace(link, points=tuple(map(slowed, link.points))) for link in BASE.record.links]
    assert len(compare(BASE, later(links=tuple(links))).regressions(0.05)) == 2
