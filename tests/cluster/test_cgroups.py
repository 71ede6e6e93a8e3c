import os

import psutil
import pytest

from ape.cluster import cgroups
from ape.errors import TooLargeError
from ape.frontends.memory import check_inputs_fit
from ape.workers.hardware import describe_cpu, local_cluster

MIB = 1 << 20
V2 = "30 1 0:26 / {}/my\\040groups rw - cgroup2 cgroup2 rw"
V1 = """\
36 27 0:32 / {0} rw - tmpfs tmpfs rw
37 36 0:33 /docker {0}/cpuset rw shared:9 - cgroup cgroup rw,cpuset
38 36 0:34 /docker {0}/cpu rw shared:10 - cgroup cgroup rw,cpu,cpuacct
40 36 0:36 /docker {0}/memory rw - cgroup cgroup rw,memory
46 36 0:42 / {0}/unified rw - cgroup2 cgroup2 rw"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Lay out the files of a host with 16 cores."""

    def lay_out(mounts, memberships, files):
        files = {"mountinfo": mounts.format(tmp_path), "cgroup": memberships, **files}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    return lay_out


def test_an_ancestors_limits_reach_the_machine_and_the_check_of_inputs(host, tmp_path):
    files = {
        "my groups/job/memory.max": 64 * MIB,
        "my groups/job/cpu.max": "450000 100000",
        "my groups/job/step/memory.max": 128 * MIB,
        "my groups/job/step/task/memory.max": "max",
        "my groups/job/step/task/cpu.max": "max 100000",
    }
    host(V2, "0::/job/step/task", files)
    assert [path.name for path in cgroups.folders("cpu")] == ["task", "step", "job", "my groups"]
    hardware = describe_cpu({}).hardware
    assert (hardware["memory_nbytes"], hardware["cores"]) == (64 * MIB, 4)
    assert local_cluster(2).machines["worker2"].threads == 2
    check_inputs_fit({"x": MIB})
    with pytest.raises(TooLargeError, match="too large for memory"):
        check_inputs_fit({"x": 65 * MIB})


def test_version_1_in_a_container_that_mounts_a_part_of_each_hierarchy(host):
    files = {
        "cpu/a/cpu.cfs_quota_us": 50_000,
        "cpu/a/cpu.cfs_period_us": 100_000,
        "cpu/a/b/cpu.cfs_quota_us": -1,
        "cpu/a/b/cpu.cfs_period_us": 100_000,
        "memory/c/memory.limit_in_bytes": 96 * MIB,
    }
    memberships = "4:memory:/docker/c/d\n3:cpuset:/docker\n2:cpu,cpuacct:/docker/a/b\n0::/"
    host(V1, memberships, files)
    assert (cgroups.core_count(), cgroups.memory_nbytes()) == (1, 96 * MIB)
    host(V1, memberships, {"memory/memory.stat": f"rss 1\nhierarchical_memory_limit {32 * MIB}"})
    assert cgroups.memory_nbytes() == 32 * MIB


@pytest.mark.parametrize("memberships", ["0::/", "0::/../outside", "1:name=systemd:/"])
def test_with_no_limit_in_sight_the_whole_host_counts(host, memberships):
    host(V2, memberships, {"outside/memory.max": MIB})
    assert (cgroups.core_count(), cgroups.memory_nbytes()) == (16, psutil.virtual_memory().total)
