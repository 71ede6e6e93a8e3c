"""Plans for composed clusters. Each prediction is worked out by hand."""

import random

import pytest
from msgspec.structs import replace

import ape
from ape.scheduling.schedulers.candidates import Planner
from tests.composed import MB, MS, NETWORK, changed, one_host, with_graph
from tests.made_up import profile_of
from tests.scheduling.schedulers.random_profiles import random_profile
from tests.scheduling.schedulers.test_lower_bounds import CLUSTERS, random_order
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, chain

DIRECT = {"bandwidth": 1e10, "latency": 0}  # a megabyte takes 0.1 ms
GPUS = ["local-gpu", "local-2-gpu", "local-3-gpu", "local-4-gpu"]
WORKERS = ["worker2", "worker3", "worker4"]
FAN_OUT = {"a": ["x"], "b": ["x"], "c": ["x"]}


def arrivals(plan, **ends):
    moves = (t for t in plan.transfers if all(getattr(t, k) == v for k, v in ends.items()))
    return pytest.approx(sorted(transfer.end for transfer in moves))


@pytest.mark.parametrize("nbytes", [1000, MB])
def test_a_hosts_messages_take_turns_on_its_card(nbytes):
    cluster = one_host(FAN_OUT, nbytes=nbytes, cpu=0).replicate(4, bandwidth=nbytes, latency=0)
    plan = ape.place(cluster, dict(zip(FAN_OUT, WORKERS, strict=True)))
    assert arrivals(plan, source="local") == [1, 2, 3]


@pytest.mark.parametrize("nbytes", [1000, MB])
def test_so_do_those_that_it_receives(nbytes):
    host = one_host({node: [] for node in "abc"}, nbytes=nbytes, cpu=0)
    cluster = host.replicate(4, bandwidth=nbytes, latency=0)
    plan = ape.place(cluster, dict(zip("abc", WORKERS, strict=True)))
    assert arrivals(plan, destination="local") == [1, 2, 3]


def test_an_early_message_doesnt_wait_for_a_late_one():
    host = one_host({"a": [], "b": []}, nbytes=1000, cpu=0)
    cluster = host.replicate(3, bandwidth=1000, latency=0).with_cost("a", "worker2", 50)
    assert arrivals(ape.place(cluster, {"a": "worker2", "b": "worker3"})) == [1, 51]


def test_other_pairs_of_hosts_dont_wait():
    host = one_host({"a": [], "b": [], "c": ["b"]}, cpu=0)
    plan = ape.place(
        host.replicate(4, bandwidth=MB, latency=0), dict(zip("abc", WORKERS, strict=True))
    )
    assert arrivals(plan) == [1, 1, 2]


@pytest.mark.parametrize("replay", [False, True])
@pytest.mark.parametrize("other", ["local-2-gpu", "worker2-gpu"])
def test_a_direct_link_spares_the_hosts(other, replay, tmp_path):
    cluster = one_host().replicate(2, gpus=2, **NETWORK).with_link("local-gpu", other, **DIRECT)
    plan = ape.place(cluster, {"p": "local-gpu", "q": other, "r": "local-gpu"}, replay=replay)
    assert plan.makespan == pytest.approx((1 + 1 + 0.1 + 1 + 0.1 + 1 + 1.01) * MS)
    assert [(t.value, t.destination) for t in plan.transfers][1:3] == [
        ("p", other),
        ("q", "local-gpu"),
    ]
    assert plan.execution.peak_nbytes[other] >= 2 * MB
    assert "Not every link was measured: of 4, 2 given." in plan.execution.warnings
    assert any("which ape can't yet run" in warning for warning in plan.execution.warnings)
    plan.save(tmp_path / "plan.json")
    assert ape.Plan.load(tmp_path / "plan.json") == plan


def test_a_gpus_direct_links_share_its_port():
    cluster = one_host({"x": [], **FAN_OUT}, gpu=0).replicate(1, gpus=4)
    for other in GPUS[1:]:
        cluster = cluster.with_link(GPUS[0], other, bandwidth=MB, latency=0)
    plan = ape.place(cluster, dict(zip("xabc", GPUS, strict=True)))
    assert arrivals(plan, source=GPUS[0]) == [1, 2, 3]


def test_a_search_splits_a_graph_only_if_there_is_a_direct_link():
    diamond = {"p": [], "a": ["p"], "b": ["p"], "q": ["a", "b"]}
    pair = one_host(diamond, cpu=1).replicate(1, gpus=2)
    plans = [ape.schedule(each) for each in (pair, pair.with_link(*GPUS[:2], **DIRECT))]
    assert [len(set(plan.placement.values())) for plan in plans] == [1, 2]


@pytest.mark.parametrize("cluster", ["two GPUs", "hosts with GPUs"])
def test_with_direct_links_no_lower_bound_is_above_the_simulated_time(cluster):
    for seed in range(100):
        rng = random.Random(seed)
        link = {"bandwidth": 10 ** rng.uniform(8, 12), "latency": 10 ** rng.uniform(-6, -4)}
        profile = random_profile(seed, rng.randint(1, 14), CLUSTERS[cluster])
        planner = Planner(profile.with_link("g", "h", **link, both_ways=seed % 3 > 0), {}, None)
        weights = [5 if name in "gh" else 1 for name in planner.machines]
        for replay in (True, False) * 2:
            placement = {n: rng.choices(planner.machines, weights)[0] for n in planner.nodes}
            way = placement, random_order(rng, planner.graph), replay
            simulated = planner.candidate(*way).simulation.seconds * (1 + 1e-9)
            assert planner.lower_bounds.of(*way).seconds <= simulated, seed


def test_the_runtime_refuses_a_plan_that_uses_a_direct_link():
    graph = chain(SMALL)
    host = profile_of(graph, ONE_GPU).replicate(1, gpus=2)
    cluster = host.with_link("cpu-gpu", "cpu-2-gpu", **DIRECT)
    plan = ape.place(
        cluster, dict(zip(cluster.nodes, ["cpu-gpu", "cpu-2-gpu", "cpu"], strict=True))
    )
    for start in (ape.run, ape.function):
        with pytest.raises(
            ValueError, match="direct link between two GPUs, from cpu-gpu to cpu-2-gpu"
        ):
            start(graph, plan)
    spared = ape.place(cluster, dict.fromkeys(cluster.nodes, "cpu-gpu"))
    assert set(spared.execution.links) == set(host.links)


@pytest.mark.mpi
def test_a_composed_plan_runs_on_the_real_cluster():
    graph, real = chain(SMALL), ape.local_cluster(workers=2)
    host = profile_of(graph, real, real_hardware=True).replicate(1)
    cluster = host.replicate(2, **NETWORK)
    plan = ape.place(cluster, dict(zip(cluster.nodes, ["local", "worker2", "local"], strict=True)))
    record = ape.run(graph, plan).record
    assert record.checked_against and not record.mismatches


def test_a_given_link_widens_the_interval_and_many_messages_get_a_warning():
    cluster = one_host(nbytes=8, cpu=0).replicate(2, bandwidth=1e9, latency=1e-5)
    [network] = cluster.record.networks
    as_measured = replace(network, link=replace(network.link, origin="measured"))
    given, measured = (
        ape.place(each, dict.fromkeys("pqr", "worker2"))
        for each in (cluster, changed(cluster, networks=(as_measured,)))
    )
    assert given.interval[0] < measured.interval[0] < measured.interval[1] < given.interval[1]
    assert "own time for 2 messages is unknown" in given.execution.warnings[-1]
    assert given.costs_fingerprint != measured.costs_fingerprint


def test_a_large_cluster_is_used_as_far_as_that_pays():
    host = one_host({f"n{i}": ["x"] for i in range(32)}, nbytes=8, cpu=100, gpu=1)
    plan = ape.schedule(host.replicate(40, gpus=2, **NETWORK))
    assert plan.makespan == pytest.approx(1, abs=0.02)
    assert list(plan.alternatives) == ["local", "local-gpu", "worker2", "worker2-gpu"]
    assert len(plan.execution.links) <= 4 * 32


def test_weights_too_large_for_one_gpu_spread_over_a_few_of_many():
    layers = {f"n{i}": [f"n{i - 1}" if i else "x", f"w{i}"] for i in range(16)}
    host = with_graph(
        one_host(layers, cpu=1), inputs=("x",), resident=tuple(f"w{i}" for i in range(16))
    )
    cluster = host.replicate(4, gpus=8, **NETWORK)
    caps = {name: 8 * MB for name in cluster.machines if name.endswith("gpu")}
    plan = ape.schedule(cluster, memory=caps, stream=False)
    assert {cluster.machine(name).host for name in plan.placement.values()} == {"local"}
    assert plan.makespan < 30 * MS


def test_a_pipeline_over_a_large_cluster_has_as_many_stages_as_pay():
    layers = {f"n{i}": [f"n{i - 1}" if i else "x"] for i in range(8)}
    cluster = one_host(layers, nbytes=8, cpu=1, gpu=None).replicate(64, **NETWORK)
    assert ape.schedule(cluster, objective="throughput").period == pytest.approx(1, abs=0.01)
