import numpy as np
import pytest

import ape
from ape.cluster.cluster import Cluster
from ape.timings.profiling import measure_profile
from ape.timings.selection import Selection
from tests.timings import toys

GPU = {"type": "gpu"}
MACHINES = {"a": {}, "a-gpu": GPU | {"host": "a"}, "b": {}, "b-gpu": GPU | {"host": "b"}}


def selected(only):
    return Selection(Cluster(MACHINES), only)


def test_everything_is_measured_unless_some_are_named():
    selection = selected(None)
    assert (selection.cpus, selection.gpus, selection.hosts) == (["a", "b"], ["a-gpu", "b-gpu"], [])
    assert len(selection.links()) == 6


def test_a_gpu_brings_its_host_and_the_links_from_home():
    near, far = selected("a-gpu"), selected(["b-gpu"])
    assert (near.cpus, near.gpus, near.hosts) == ([], ["a-gpu"], ["a"])
    assert near.links() == {("a", "a-gpu"), ("a-gpu", "a")}
    assert far.links() == {("a", "b"), ("b", "a"), ("b", "b-gpu"), ("b-gpu", "b")}
    assert far.involved() == {"a", "b", "b-gpu"}


@pytest.mark.parametrize(
    ("only", "message"),
    [
        ([], "names no machine; there are a, a-gpu"),
        (["a-gpus"], "'a-gpus'.*a-gpu"),
        ([0], "a machine's name"),
        (0, "a list of machines' names"),
    ],
)
def test_bad_names_are_refused(only, message):
    with pytest.raises(ape.ApeError, match=message):
        selected(only)


@pytest.mark.parametrize("data", ["real", "made-up"])
def test_a_machine_that_was_left_out_says_so_and_gets_no_node(data):
    home, other = "a", "b"
    graph, session = toys.graph(y=(np.exp, "x")), toys.session(Cluster({home: {}, other: {}}))
    profile = ape.Profile(measure_profile(session, graph, only=[home], data=data))
    assert {profile.cost(node, other).reason for node in profile.nodes} == {"not measured"}
    assert set(ape.schedule(profile).placement.values()) == {home}
    with pytest.raises(ape.ApeError, match="not measured"):
        ape.place(profile, dict.fromkeys(profile.nodes, other))
