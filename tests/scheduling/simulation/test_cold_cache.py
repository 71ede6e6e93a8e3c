"""What a machine's cold-cache curve adds to a step, worked out by hand."""

import pytest

import ape
from ape.costs.overheads import Overheads
from tests.made_up import US, profile_of
from tests.scheduling.simulation.test_simulator import ONE_GPU, SMALL, TWO_CPUS, chain, costing

# Nothing after up to 50 µs of other work, and 30 µs after 100 or more.
CHILL = ((0, 0), (50 * US, 0), (100 * US, 30 * US))


def added_us(graph, cluster, machines, cost=None, **overheads):
    """How much later the call ends for these overheads."""
    with_them, without = (
        profile_of(graph, cluster, cost or costing(), own)
        for own in (Overheads(**overheads), Overheads())
    )
    placement = dict(zip(without.nodes, machines, strict=True))
    later, sooner = (ape.place(p, placement, replay=True).makespan for p in (with_them, without))
    return pytest.approx((later - sooner) / US, abs=1e-6)


def test_gpu_steps_cost_more_only_after_other_work():
    assert added_us(chain(SMALL), ONE_GPU, ["cpu-gpu"] * 3, chill=CHILL) == 0
    # The upload and the replay lose 30 each, which hides the link's 1. The download's 30 and half
    # of collecting's pass while the GPU works. The call's own code loses 30.
    slow = costing(cpu=200, device=100)
    assert added_us(chain(SMALL), ONE_GPU, ["cpu", "cpu-gpu", "cpu-gpu"], slow, chill=CHILL) == 104


def test_each_end_of_a_message_costs_more_after_other_work():
    assert added_us(chain(SMALL), TWO_CPUS, "aba", costing(cpu=1), chill=CHILL) == 0
    assert added_us(chain(SMALL), TWO_CPUS, "aba", costing(cpu=200), chill=CHILL) == 4 * 30


def test_a_curve_out_of_order_is_refused():
    with pytest.raises(ValueError, match="the pairs of `chill` must rise"):
        Overheads(chill=((0, 0), (0, 1)))
