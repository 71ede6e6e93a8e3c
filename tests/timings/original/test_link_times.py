import pytensor.tensor as pt
import pytest

import ape

pytestmark = pytest.mark.filterwarnings("ignore:.*(noisy|drifted)")

x = pt.fmatrix("x")


def assert_measured(link):
    assert link["intercept"] > 0
    assert link["slope"] > 0
    assert len(link["points"]) > 10


@pytest.mark.mpi
def test_commtime_dict():
    ends = ("localhost", "127.0.0.1")
    network = {ends: {"type": "mpi", "cable": "blue"}}
    measured = ape.commtime_dict(network)
    assert_measured(measured[ends])
    assert (measured[ends]["cable"], len(network[ends])) == ("blue", 2)
    commtime = ape.make_commtime_function(measured, {"x": (512, 512)})
    assert commtime(x, *ends) == pytest.approx(dict(measured[ends]["points"])[1 << 20])


@pytest.mark.gpu
@pytest.mark.mpi
def test_commtime_dict_for_two_workers_and_a_gpu():
    cluster = ape.local_cluster(workers=2)
    measured = ape.commtime_dict(cluster.network, cluster.machines)
    assert measured.keys() == cluster.network.keys()
    for link in measured.values():
        assert_measured(link)
    commtime = ape.make_commtime_function(measured, {x: (1000, 1000)})
    assert commtime(x, "worker2", "local-gpu") > commtime(x, "local", "local-gpu") > 0


@pytest.mark.gpu
@pytest.mark.parametrize("function", ["comm_times_togpu", "comm_times_fromgpu"])
def test_gpu_sizes_count_float32_elements(function):
    (small, quick), (large, slow) = getattr(ape, function)([10, 10**7], "localhost")
    assert (small, large) == (40, 4 * 10**7)
    assert 0 < quick < slow


def test_commtime_follows_the_route_and_prefers_points_to_a_line():
    links = {
        ("a", "b"): {"type": "mpi", "intercept": 1.0, "slope": 0.5},
        ("b", "g"): {"type": "togpu", "intercept": 9, "slope": 9, "points": [(8, 2.0), (24, 4.0)]},
    }
    commtime = ape.make_commtime_function(links, {"x": (2, 2)})
    assert [commtime(x, "a", there) for there in "abg"] == [0, 9.0, 12.0]
    for arguments in ((x, "g", "a"), (x, "a", "c"), (pt.fmatrix("y"), "a", "b")):
        with pytest.raises(ape.ApeError):
            commtime(*arguments)


def test_a_network_that_is_not_enough_is_explained():
    with pytest.raises(ValueError, match="give `machines`"):
        ape.commtime_dict({("a", "g1"): {"type": "togpu"}, ("a", "g2"): {"type": "togpu"}})
    with pytest.raises(ValueError, match="has no times"):
        ape.make_commtime_function({("a", "b"): {"type": "mpi"}}, {})
