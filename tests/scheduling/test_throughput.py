"""Plans for throughput, against periods worked out by hand and by trying every pipeline."""

import random
from itertools import combinations, pairwise, permutations
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import ape
from ape.costs.overheads import Overheads
from ape.costs.records import Cost
from tests.made_up import profile_of
from tests.timings import toys

MS = 1e-3


def chain(seconds_by_host, sizes=None, **options):
    """Node N takes `seconds_by_host[host][N]`, and gives `sizes[N]` floats."""
    count = len(next(iter(seconds_by_host.values())))
    jobs = {
        f"v{n}": (lambda x, size=size: np.resize(x, size), f"v{n - 1}" if n else "x")
        for n, size in enumerate(sizes or [1] * count)
    }
    cluster = ape.Cluster({host: {} for host in seconds_by_host})
    record = profile_of(toys.graph(**jobs), cluster, **options).record
    nodes = [node.name for node in record.graph.nodes]
    costs = {
        host: {node: Cost(seconds=s, samples=9) for node, s in zip(nodes, own, strict=True)}
        for host, own in seconds_by_host.items()
    }
    return ape.Profile(replace(record, costs=costs))


def every_plan(profile):
    nodes = profile.nodes
    for count in range(1, len(profile.machines) + 1):
        for hosts in permutations(profile.machines, count):
            for cuts in combinations(range(1, len(nodes)), count - 1):
                spans = zip(pairwise((0, *cuts, len(nodes))), hosts, strict=True)
                placement = {node: host for (a, b), host in spans for node in nodes[a:b]}
                yield ape.place(profile, placement, objective="throughput")


def test_equal_blocks_are_shared_equally_and_the_period_is_one_stage():
    profile = chain(dict.fromkeys("abcd", [5 * MS] * 8))
    plan = ape.schedule(profile, objective="throughput")
    assert [len(nodes) for nodes in plan.order.values()] == [2, 2, 2, 2]
    assert plan.period == pytest.approx(10 * MS, rel=0.01)
    assert plan.makespan == pytest.approx(40 * MS, rel=0.01)
    assert (usual := ape.schedule(profile)).period == usual.makespan


def test_the_bottleneck_is_named_and_a_slow_machine_gets_less():
    plan = ape.schedule(chain({"a": [4 * MS] * 6, "b": [MS] * 6}), objective="throughput")
    assert {host: len(nodes) for host, nodes in plan.order.items()} == {"a": 1, "b": 5}
    assert (plan.execution.pipeline.bottleneck, plan.period) == ("b", pytest.approx(5 * MS, 0.01))


@pytest.mark.parametrize("seed", range(12))
def test_the_stages_are_the_best_of_all(seed):
    rng = random.Random(seed)
    work = [rng.uniform(0.2, 3) * MS for _ in range(6)]
    speeds = {host: rng.uniform(1, 3) for host in "abc"}
    sizes = [rng.choice([1, 1000, 300_000, 1_000_000]) for _ in work]
    profile = chain({host: [s * speed for s in work] for host, speed in speeds.items()}, sizes)
    period = ape.schedule(profile, objective="throughput").period
    assert period == pytest.approx(min(plan.period for plan in every_plan(profile)), rel=0.005)


@pytest.mark.parametrize(
    ("sizes", "megabytes"),
    [((1, 1, 1, 1, 1, 4), 10.5), ((1, 1, 1, 1, 1, 4), 5.5), ((1, 3, 3, 1, 1, 1), 9.5)],
)
def test_under_caps_the_stages_are_the_best_of_those_that_fit(sizes, megabytes):
    profile = chain(dict.fromkeys("abc", [20 * MS] * 6), [size * 125_000 for size in sizes])
    cap, plans = megabytes * 1e6, list(every_plan(profile))
    best = min(plan.period for plan in plans if max(plan.execution.peak_nbytes.values()) <= cap)
    plan = ape.schedule(profile, objective="throughput", memory=dict.fromkeys("abc", cap))
    assert plan.period == pytest.approx(best, rel=0.005)


@pytest.mark.parametrize("seed", range(10))
def test_under_any_cap_that_some_stages_fit_the_best_are_found(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([1, 2, 5]) * 125_000 for _ in range(6)]
    profile = chain({host: [rng.uniform(2, 20) * MS for _ in sizes] for host in "abc"}, sizes)
    found = [(max(p.execution.peak_nbytes.values()), p.period) for p in every_plan(profile)]
    for cap in sorted({peak for peak, _ in found})[:4]:
        plan = ape.schedule(profile, objective="throughput", memory=dict.fromkeys("abc", cap))
        best = min(period for peak, period in found if peak <= cap)
        assert plan.period == pytest.approx(best, rel=0.005)


def test_a_long_chain_is_cut_between_its_pins_though_more_crosses_there():
    profile = chain(dict.fromkeys("ab", [MS] * 400), [1] * 200 + [2] + [1] * 199)
    pins = dict(zip(profile.nodes[200:202], "ab", strict=True))
    plan = ape.schedule(profile, objective="throughput", pins=pins)
    assert [len(nodes) for nodes in plan.order.values()] == [201, 199]


def in_two_stages(profile):
    return ape.place(profile, dict(zip(profile.nodes, "ab", strict=True)), objective="throughput")


@pytest.mark.parametrize(
    ("stages", "megabytes", "bottleneck"),
    [
        ((5, 3), (4, 2), "a"),
        ((3, 5), (4, 2), "b"),
        ((3, 4), (5, 2), "a → b"),
        ((3, 4), (2, 5), "b → a"),  # the results, on their way to the caller
    ],
)
def test_messages_overlap_computing_so_the_period_is_the_slowest_stage_or_link(
    stages, megabytes, bottleneck
):
    costs = {host: [ms * MS for ms in stages] for host in "ab"}
    plan = in_two_stages(chain(costs, [size * 125_000 for size in megabytes]))  # 1 MB takes 1 ms
    assert plan.period == pytest.approx(5 * MS, rel=0.01)
    assert plan.execution.pipeline.bottleneck == bottleneck
    sent, returned = (size * 1e6 for size in megabytes)
    assert plan.execution.peak_nbytes["b"] == 2 * (sent + returned)


def test_a_value_that_skips_stages_does_not_hold_up_its_sender():
    jobs = {f"v{n}": (np.add, f"v{n - 1}" if n else "x", "x") for n in range(6)}
    graph, cluster = toys.graph(**jobs), ape.Cluster({host: {} for host in "abcdef"})
    graph.samples["x"] = np.ones(100_000)  # it takes 0.8 ms to send, and home sends six
    profile = profile_of(graph, cluster, lambda *_: Cost(seconds=5 * MS, samples=9))
    placement = dict(zip(profile.nodes, "abcdef", strict=True))
    assert ape.place(profile, placement, objective="throughput").period < 5.1 * MS


def test_the_callers_own_work_counts_and_can_make_one_host_the_best(tmp_path):
    copying = Overheads(seconds_per_byte=2e-9)
    profile = chain(dict.fromkeys("ab", [MS] * 2), [1, 125_000], overheads=copying)
    in_two_stages(profile).save(tmp_path / "plan.json")
    plan = ape.Plan.load(tmp_path / "plan.json")
    assert plan.period == pytest.approx(4 * MS, rel=0.01)  # two copies of 1 MB
    assert plan.execution.pipeline.bottleneck == "the caller"
    assert set(ape.schedule(profile, objective="throughput").placement.values()) == {"a"}


def test_a_request_to_each_worker_keeps_tiny_stages_at_home():
    profile = chain(dict.fromkeys("ab", (MS / 10,) * 2), overheads=Overheads(request_seconds=MS))
    assert in_two_stages(profile).period == pytest.approx(2 * MS, rel=0.01)
    assert ape.schedule(profile, objective="throughput").period == pytest.approx(MS / 5, rel=0.01)


def test_pins_hold_and_the_plan_is_saved_whole(tmp_path):
    profile = chain(dict.fromkeys("abc", [MS] * 6))
    plan = ape.schedule(profile, objective="throughput", pins={profile.nodes[-1]: "a"})
    assert plan.placement[profile.nodes[-1]] == plan.execution.pipeline.last_host == "a"
    plan.save(tmp_path / "plan.json")
    assert ape.Plan.load(tmp_path / "plan.json") == plan


def test_what_has_no_pipeline_is_refused():
    profile = chain(dict.fromkeys("ab", [MS] * 3))
    first, middle, last = profile.nodes
    for costs, options, says in [
        (profile, {"objective": "speed"}, "'latency' or 'throughput'"),
        (profile, {"method": "heft"}, "needs the method auto"),
        (profile, {"pins": {first: "a", middle: "b", last: "a"}}, "no feasible pipeline"),
        (ape.CostTable(["a"], {"p": {"a": 1}}, []), {}, "needs a profile"),
    ]:
        with pytest.raises(ape.ApeError, match=says):
            ape.schedule(costs, **{"objective": "throughput"} | options)


def test_a_saved_pipeline_loads():
    plan = ape.Plan.load(Path(__file__).with_name("plan_v1_pipeline.json"))
    assert (plan.period, plan.execution.pipeline.last_host) == (pytest.approx(MS, rel=0.02), "b")


def on_a_gpu(kernel_seconds, given, made, objective="throughput", **options):
    """One node, which takes and gives so many MB. Each takes 1 ms to cross the link."""

    def resize(x):
        return np.resize(x, int(made * 1e6) // 8)

    def cost(task, kind):
        return Cost(seconds=kernel_seconds, samples=9, replayable=kind == "gpu")

    graph = toys.graph(y=(resize, "x"))
    graph.samples["x"] = np.ones(int(given * 1e6) // 8)
    cluster = ape.Cluster({"cpu": {}, "gpu": {"type": "gpu", "host": "cpu"}})
    profile = profile_of(graph, cluster, cost)
    return ape.place(profile, dict.fromkeys(profile.nodes, "gpu"), objective=objective, **options)


@pytest.mark.parametrize(
    ("times", "bottleneck"),
    [((5, 2, 3), "gpu"), ((2, 5, 3), "cpu → gpu"), ((2, 3, 5), "gpu → cpu")],
)
def test_on_one_gpu_the_period_is_the_slowest_of_upload_kernels_and_download(
    times, bottleneck, tmp_path
):
    plan = on_a_gpu(times[0] * MS, *times[1:])
    assert (plan.makespan, plan.period) == pytest.approx((10 * MS, 5 * MS), rel=0.01)
    assert plan.execution.pipeline.overlaps_copies
    assert plan.execution.pipeline.bottleneck == bottleneck
    plan.save(tmp_path / "plan.json")
    assert ape.Plan.load(tmp_path / "plan.json") == plan


@pytest.mark.parametrize(("times", "most"), [((1, 5, 4), 9), ((12, 5, 4), 12.6)])
def test_the_interval_allows_for_an_upload_and_a_download_that_slow_each_other(times, most):
    pipeline = on_a_gpu(times[0] * MS, *times[1:]).execution.pipeline
    assert pipeline.period_seconds == pytest.approx(max(times) * MS, rel=0.01)
    assert pipeline.interval[1] == pytest.approx(most * MS, rel=0.02)


def test_copies_take_turns_with_kernels_if_overlap_gains_little_or_its_buffers_do_not_fit():
    alone = on_a_gpu(5 * MS, 2, 3, "latency").execution.peak_nbytes["gpu"]
    in_map = on_a_gpu(5 * MS, 2, 3).execution.peak_nbytes["gpu"]
    assert in_map - alone == pytest.approx(2e6 + 2 * 3e6, rel=0.1)
    assert on_a_gpu(5 * MS, 2, 3, memory={"gpu": in_map}).period < 6 * MS
    for plan in (
        on_a_gpu(5 * MS, 2, 3, memory={"gpu": in_map - 1}),
        on_a_gpu(500 * MS, 2, 3),
        on_a_gpu(MS / 100, 0.01, 0.01),
    ):
        assert not plan.execution.pipeline.overlaps_copies
        assert plan.period == pytest.approx(plan.makespan)
