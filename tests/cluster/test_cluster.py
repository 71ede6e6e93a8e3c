import pytest

import ape

MACHINES = {"a": {"type": "cpu"}, "b": {}, "b-gpu": {"type": "gpu", "host": "b"}}


def test_the_default_network_joins_all_cpus_and_each_gpu_to_its_host():
    cluster = ape.Cluster(MACHINES)
    assert cluster.network == {
        ("a", "b"): "mpi",
        ("b", "a"): "mpi",
        ("b", "b-gpu"): "togpu",
        ("b-gpu", "b"): "fromgpu",
    }
    assert (cluster.home, cluster.cpus, cluster.gpus) == ("a", ["a", "b"], ["b-gpu"])
    assert cluster.address_of("b-gpu") == "b"


def test_a_given_network_need_not_be_complete():
    assert ape.Cluster(MACHINES, {("a", "b"): {"type": "MPI"}}).network == {("a", "b"): "mpi"}


def test_every_machine_is_in_one_group():
    assert ape.Cluster(MACHINES).groups == [("a",), ("b",), ("b-gpu",)]
    assert ape.Cluster(MACHINES, None, [["b", "a"]]).groups == [("b", "a"), ("b-gpu",)]


def test_a_cluster_can_be_made_from_the_parts_of_another():
    first = ape.local_cluster(workers=3)
    second = ape.Cluster(first.machines, first.network, first.groups, mpi=first.mpi)
    assert vars(second) == vars(first)
    assert first.cpus == ["local", "worker2", "worker3"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({},), "at least one CPU"),
        ((["a", "b"],), "a table for each machine"),
        (({"a": "cpu"},), "must be a table"),
        (({"a": {"type": "tpu"}},), "`type` can't be 'tpu'"),
        (({"a": {"threads": 0}},), "`threads` can't be 0"),
        (({"a": {"threads": True}},), "`threads` can't be True"),
        (({"a; reboot": {}},), "not a host name"),
        (({"a": {"address": "x,y"}},), "not a host name"),
        (({"a": {"python": "-c"}},), "can't be a Python"),
        (({"a": {}, "b": {"host": "a"}},), "`host` is for GPUs"),
        ((MACHINES | {"c": {"type": "gpu", "host": "b-gpu"}},), "must be a CPU machine"),
        ((MACHINES, {("a", "b-gpu"): {"type": "togpu"}}), "only to its own host"),
        ((MACHINES, {("b", "b-gpu"): {"type": "mpi"}}), "must have the type 'togpu'"),
        ((MACHINES, {("a", "c"): {"type": "mpi"}}), "unknown machine 'c'"),
        ((MACHINES, {"ab": {"type": "mpi"}}), r"\(source, destination\)"),
        ((MACHINES, None, ["a", "b"]), "lists of names"),
        ((MACHINES, None, [["b", "b-gpu"]]), "mixes CPUs with GPUs"),
        ((MACHINES, None, [["a", "a"]]), "twice in one group"),
    ],
)
def test_bad_descriptions_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        ape.Cluster(*arguments)
    assert isinstance(caught.value, ape.ApeError)


@pytest.mark.parametrize("workers", [0, -1, 1.5, "2"])
def test_the_number_of_local_workers_is_checked(workers):
    with pytest.raises(ape.ApeError, match="whole number"):
        ape.local_cluster(workers)


def test_a_links_other_keys_are_warned_of():
    with pytest.warns(UserWarning, match=r"ape ignores \['bandwidth'\] in link"):
        ape.Cluster(MACHINES, {("a", "b"): {"type": "mpi", "bandwidth": 1e9}})
