import json
import math
from itertools import permutations

import numpy as np
import psutil
import pytest

import ape
import apecore
from ape.costs.links import Point
from ape.errors import WorkerError
from ape.timings.links import measuring
from ape.timings.links.gpu_methods import measure_gpu_methods
from ape.timings.links.sizes import exactly
from ape.timings.session import ProfilingSession
from ape.workers.session import Workers, start_workers
from tests.timings import toys
from tests.workers.namespaces import make_hosts
from tests.workers.processes import APE, assert_none_left, run

PAIR = ("local", "worker2")


@pytest.fixture
def timed(monkeypatch):
    """Links take 1 µs and 1 GB/s, hosts are named by their machines' initials, and none is real."""
    timed = []

    def time_link(session, ends, sizes):
        for point in sizes(lambda nbytes: Point(nbytes, 1e-6 + nbytes / 1e9, 0, 9)):
            timed.append(ends)
            yield point

    monkeypatch.setattr(measuring, "time_link", time_link)
    monkeypatch.setattr(measuring, "_mpi_conditions", lambda session, ends: ends)
    monkeypatch.setattr(Workers, "hostname", lambda _, machine: machine[0])
    return timed


def test_one_pair_is_measured_for_each_two_groups(timed):
    groups = [["a1", "a2", "b", "c"], ["x", "y", "z"]]
    cluster = ape.Cluster({name: {} for group in groups for name in group}, None, groups)
    profile = toys.profile_here(toys.graph(y=(abs, "x")), cluster)
    assert set(timed) == {("a1", "a2"), ("a1", "b"), ("a1", "x"), ("x", "a1"), ("x", "y")}
    assert profile.links["c", "a2"].same_as == ("a1", "b")  # not the pair within one host
    for ends in permutations(cluster.cpus, 2):
        assert profile.transfer_time(1000, *ends) == pytest.approx(2e-6)


def test_a_link_that_was_timed_with_no_watch_for_contention_is_reused_only_so(timed, monkeypatch):
    def cached(ignoring):
        monkeypatch.setenv("APE_IGNORE_CONTENTION", ignoring)
        cluster = ape.Cluster({"a": {}, "b": {}}, {("a", "b"): "mpi"})
        [link] = measuring.measure_links(toys.session(cluster))
        return {point.age_seconds is not None for point in link.points}

    assert [cached("1"), cached("1"), cached("0")] == [{False}, {True}, {False}]


def test_a_cached_link_is_only_extended(timed):
    cluster = ape.Cluster({"a": {}, "b": {}}, {("a", "b"): "mpi"})
    measuring.measure_links(toys.session(cluster))
    [link] = measuring.measure_links(toys.session(cluster), 128 << 20)
    assert [point.nbytes for point in link.points if point.age_seconds is None] == [128 << 20]
    measuring.measure_links(toys.session(cluster, fresh=True))
    [link] = measuring.measure_links(toys.session(cluster))
    assert link.points[-1].nbytes == 64 << 20  # nothing older than the fresh run is mixed in


@pytest.mark.device
def test_every_gpu_method_is_measured_and_one_failure_spares_the_rest(monkeypatch):
    def measure_transfer(nbytes, direction, memory, peer):
        if direction == "ipc":
            raise WorkerError("no IPC here")
        return apecore.Timing(samples=(1e-5 + nbytes / 5e10,), host_seconds=0, method="")

    monkeypatch.setattr(apecore, "measure_transfer", measure_transfer)
    methods = measure_gpu_methods(toys.session(ape.local_cluster()))
    assert {method.reason for method in methods if method.direction == "ipc"} == {"no IPC here"}
    rates = [method.bytes_per_second for method in methods if method.direction != "ipc"]
    assert len(rates) >= 12
    assert rates == pytest.approx([5e10] * len(rates), rel=0.01)


@pytest.mark.device
def test_both_links_of_a_gpu_are_measured_and_then_recalled():
    cluster = ape.Cluster({"local": {}, "g": {"type": "gpu", "host": "local"}})
    first, second = (measuring.measure_links(toys.session(cluster)) for _ in range(2))
    assert [link.type for link in first] == ["togpu", "fromgpu"]
    for measured, recalled in zip(first, second, strict=True):
        assert 0 < measured.seconds(8) < measured.seconds(64 << 20) == recalled.seconds(64 << 20)
        assert all(point.age_seconds is not None for point in recalled.points)


@pytest.mark.gpu
def test_ape_links_reports_every_gpu_method():
    done = run(*APE, "links", "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert {link["type"] for link in report["links"]} == {"togpu", "fromgpu"}
    methods = {(m["direction"], m.get("memory")): m for m in report["gpu_methods"]}
    assert {("to_host", "staged"), ("both", "pinned"), ("ipc", None)} <= methods.keys()
    for method in methods.values():
        assert 0 < method["latency_seconds"] < 0.01
        assert 1e8 < method["bytes_per_second"] < math.inf


@pytest.mark.mpi
def test_bytes_that_arrive_changed_are_an_error():
    def corrupt():
        from ape.workers.mpi.communicator import Communicator

        def receive(*args, sound=Communicator.receive):
            data = sound(*args)
            return data if data is None else data ^ 1

        Communicator.receive = receive

    with pytest.raises(WorkerError, match="local → worker2: a message of 8 bytes arrived with"):  # noqa: SIM117
        with start_workers(ape.Cluster(ape.local_cluster(2).machines, {PAIR: "mpi"})) as workers:
            workers.ranks["worker2"].call(corrupt)
            measuring.measure_links(ProfilingSession(workers))
    assert_none_left()


@pytest.mark.mpi
@pytest.mark.skipif(psutil.virtual_memory().available < 12 << 30, reason="needs 12 GiB of memory")
def test_a_3_gib_value_reaches_a_worker_and_crosses_a_link():
    value = np.zeros(3 << 30, np.uint8)
    value[-1] = 7
    with start_workers(ape.local_cluster(2)) as workers:
        assert workers.of("worker2").call(lambda x: (x.nbytes, x[-1]), value) == (3 << 30, 7)
        [point] = measuring.time_link(ProfilingSession(workers), PAIR, exactly([3 << 30]))
    assert 1e7 < point.nbytes / point.seconds < 1e12


@pytest.mark.mpi
def test_a_shaped_link_is_reported_at_its_rate(tmp_path):
    # alpha ── 200 Mbit/s ── beta ────── gamma
    with make_hosts(tmp_path, ["alpha", "beta", "gamma"]) as hosts:
        hosts.shape("alpha", "beta", "200mbit")
        cluster = hosts.cluster_file('links = [["alpha", "beta"], ["beta", "gamma"]]')
        done = run(*hosts.entry, *APE, "links", "--json", "--cluster", cluster)
        crossed = {a: hosts.received_nbytes(a, b) for a, b in permutations(["alpha", "beta"])}
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert all(m["hardware"]["hostname"] == name for name, m in report["machines"].items())
    assert len(report["links"]) == 4
    for link in report["links"]:
        points = link["points"]
        megabits = max(8e-6 * p["nbytes"] / p["seconds"] for p in points if p["nbytes"] >= 4 << 20)
        if "gamma" in (link["source"], link["destination"]):
            assert megabits > 3 * 191
        else:
            assert megabits == pytest.approx(191, rel=0.1)
            assert crossed[link["destination"]] > sum(p["nbytes"] * p["samples"] for p in points)
    assert_none_left()
