import random

import pytest

from ape.costs.links import Link, Point
from ape.timings.links.sizes import size_grid, trace


def straight(nbytes):
    return 1e-6 + nbytes / 1e10


def stepped(nbytes):
    return straight(nbytes) + (20e-6 if nbytes > 12_000 else 0)


def traced(seconds, largest=0, known=()):
    points = trace(lambda nbytes: Point(nbytes, seconds(nbytes), 0, 9), largest, known)
    return list({point.nbytes: point for point in points}.values())


def test_a_straight_link_needs_only_the_grid():
    assert [point.nbytes for point in traced(straight)] == size_grid(0)


def test_the_grid_reaches_the_largest_value():
    assert traced(straight, 3 << 30)[-1].nbytes == 3 << 30


def test_a_step_is_found_and_fenced_in():
    points = tuple(sorted(traced(stepped), key=lambda point: point.nbytes))
    link = Link(source="a", destination="b", type="mpi", points=points)
    assert len(points) <= len(size_grid(0)) + 5
    for nbytes in (9_000, 11_000, 13_000, 15_000):
        assert link.seconds(nbytes) == pytest.approx(stepped(nbytes))


def test_a_slow_moment_is_outvoted_but_shows_in_the_spread():
    slowness = iter([1] * 5 + [3] * 4)
    points = traced(lambda nbytes: straight(nbytes) * next(slowness, 1))
    assert [point.seconds for point in points] == list(map(straight, size_grid(0)))
    assert points[5].spread_seconds > points[4].spread_seconds


def test_noise_cannot_make_refining_go_on_for_ever(rng):
    assert len(traced(lambda nbytes: rng.uniform(1e-6, 1e-4))) <= len(size_grid(0)) + 20


@pytest.mark.parametrize("largest", [0, 100 << 20])
def test_known_points_are_not_measured_again(largest):
    first = traced(stepped, largest)
    assert traced(stepped, largest, first) == []
    assert traced(stepped, largest, first[:10]) == first[10:]


def test_a_slow_link_stops_early_unless_the_graph_needs_more():
    def slow(nbytes):
        return nbytes / 25e6

    assert traced(slow)[-1].nbytes == 8 << 20
    assert traced(slow, 30 << 20)[-1].nbytes == 32 << 20


def test_the_curve_ends_where_memory_does():
    def cramped(nbytes):
        if nbytes > 1000:
            raise MemoryError
        return straight(nbytes)

    assert traced(cramped)[-1].nbytes == 512


@pytest.mark.parametrize("seed", range(20))
def test_a_noisy_curve_that_has_been_traced_asks_for_nothing_more(seed):
    noise = random.Random(seed).uniform

    def measure(nbytes):
        return Point(nbytes, (1e-5 + nbytes / 1e10) * noise(1, 1.25), 0, 9)

    points = {point.nbytes: point for point in trace(measure, 0)}
    assert not list(trace(measure, 0, points.values()))
