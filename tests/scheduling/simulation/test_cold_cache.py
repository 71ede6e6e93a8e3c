"""What the rest of a call adds to a step, worked out by hand."""

import pytensor.tensor as pt
import pytest

import ape
from ape.costs.links import Point
from ape.costs.overheads import Overheads, UploadHabits
from tests.made_up import US, profile_of
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, TWO_CPUS, chain, costing

MIB = 1 << 20
# Nothing after up to 50 µs of other work, and 30 µs after 100 or more.
CHILL = ((0, 0), (50 * US, 0), (100 * US, 30 * US))
SLOWER_PAST_4_MIB = ((MIB, 0.5), (4 * MIB, 1.0), (8 * MIB, 3.0))


def busy_points(kind):
    """The host spends 1 µs on each KiB."""
    return tuple(Point(n, 10 * US + n / 1024 * US, 0, 9) for n in (0, 1 << 30))


def added_us(graph, cluster, machines, cost=None, points=None, **overheads):
    """How much later the call ends for these overheads."""
    options = {"points": points} if points else {}
    with_them, without = (
        profile_of(graph, cluster, cost or costing(), own, **options)
        for own in (Overheads(**overheads), Overheads())
    )
    placement = dict(zip(without.nodes, machines, strict=True))
    later, sooner = (ape.place(p, placement, replay=True).makespan for p in (with_them, without))
    return pytest.approx((later - sooner) / US, abs=1e-6)


def summed(*sizes):
    inputs = [pt.vector(f"x{i}", dtype="uint8") for i in range(len(sizes))]
    shapes = {x: (size,) for x, size in zip(inputs, sizes, strict=True)}
    return ape.from_theano(inputs, [x.sum() for x in inputs], shapes, rewrite=False)


def test_gpu_steps_cost_more_only_after_other_work():
    assert added_us(chain(SMALL), ONE_GPU, ["cpu-gpu"] * 3, chill=CHILL) == 0
    # The upload and the replay lose 30 each, which hides the link's 1. The download's 30 and half
    # of collecting's pass while the GPU works. The call's own code loses 30.
    slow = costing(cpu=200, device=100)
    assert added_us(chain(SMALL), ONE_GPU, ["cpu", "cpu-gpu", "cpu-gpu"], slow, chill=CHILL) == 104


def test_each_end_of_a_message_costs_more_after_other_work():
    assert added_us(chain(SMALL), TWO_CPUS, "aba", costing(cpu=1), chill=CHILL) == 0
    assert added_us(chain(SMALL), TWO_CPUS, "aba", costing(cpu=200), chill=CHILL) == 4 * 30


@pytest.mark.parametrize(("count", "factor"), [(1, 0.5), (4, 1), (8, 3)])
def test_an_upload_follows_the_calls_footprint(count, factor):
    habits = UploadHabits(plain=SLOWER_PAST_4_MIB)  # the link was measured on 4 values
    graph, machines = summed(*[MIB] * count), ["cpu-gpu"] * count
    added = added_us(graph, ONE_GPU, machines, points=busy_points, uploads=habits)
    assert added == count * 1024 * (factor - 1)


@pytest.mark.parametrize(("cpu", "host", "cold"), [(1, 20, 0), (60, 20, 2), (60, 500, 10)])
def test_a_lone_eager_node_pays_for_each_of_its_first_launches(cpu, host, cold):
    machines, cost = ["cpu", "cpu-gpu", "cpu"], costing(cpu, host=host, replayable=False)
    with_launches, without = (
        added_us(chain(SMALL), ONE_GPU, machines, cost, chill=CHILL, launch_seconds=seconds)
        for seconds in (10 * US, 0)
    )
    assert with_launches == without.expected + cold * 30


@pytest.mark.parametrize(
    ("sizes", "device", "us"),
    [([2], 1000, 70), ([2], 2, 0), ([1], 1000, 0), ([2, 2], 5000, 70), ([2, 1], 2, 70)],
)
def test_threads_need_waking_after_a_pause(sizes, device, us):
    waking = (0, 0), (200 * US, 0), (500 * US, 70 * US)
    habits = UploadHabits(threaded_from_nbytes=2 * MIB, waking=waking)
    graph, machines = summed(*(size * MIB for size in sizes)), ["cpu-gpu"] * len(sizes)
    cost = costing(device=device)
    assert added_us(graph, ONE_GPU, machines, cost, busy_points, uploads=habits) == us


def test_threads_copy_more_slowly_in_a_call_that_lets_them_rest():
    habits = UploadHabits(threaded_from_nbytes=MIB, rested=((0, 1), (200 * US, 1), (500 * US, 1.5)))
    for device, us in ((2, 0), (1000, 512)):
        cost = costing(device=device)
        assert added_us(summed(MIB), ONE_GPU, ["cpu-gpu"], cost, busy_points, uploads=habits) == us


def test_what_other_threads_upload_leaves_the_callers_cache_alone():
    habits = UploadHabits(plain=SLOWER_PAST_4_MIB, threaded_from_nbytes=2 * MIB)
    graph = summed(MIB, 16 * MIB)
    assert added_us(graph, ONE_GPU, ["cpu-gpu"] * 2, points=busy_points, uploads=habits) == -512


def test_a_curve_out_of_order_is_refused():
    with pytest.raises(ValueError, match="the pairs of `chill` must rise"):
        Overheads(chill=((0, 0), (0, 1)))
