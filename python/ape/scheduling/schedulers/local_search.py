"""Improving a search's best placement by moving regions of nodes, and keeping each gain."""

import contextlib
from collections.abc import Iterable
from itertools import islice

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Candidate, Placement, Planner
from ape.scheduling.schedulers.moves import Moves
from ape.scheduling.schedulers.search import Search
from ape.scheduling.schedulers.shortlist import Shortlister

# Budgets are counts and not seconds, so that one seed gives one plan on any host.
_MOST_MOVES = 200  # in each descent
_FEWEST_MOVES = 20  # on a graph too large for so many, moves gain next to nothing
_MOST_STEPS = 20_000  # that one descent lowers
_LEAST_GAIN = 0.01  # of a move; a smaller gain is within the measurements' error


def improve(
    planner: Planner,
    search: Search,
    shortlister: Shortlister,
    others: Iterable[Candidate],
    seed: int,
) -> None:
    """Descend from the best candidate and, on a small graph, from `others` too.

    A descent ends at a placement that no one move improves, and other starts lead to other ends.
    """
    moves, count = Moves(planner, search.eligible, seed), min(_MOST_MOVES, shortlister.affordable)
    if count < _FEWEST_MOVES or not moves.movable or search.best is None:
        return
    if not search.over_cap:  # bounds know nothing of memory
        _descend_by_bounds(search, search.best, shortlister, moves, count)
    starts = [search.best]
    with contextlib.suppress(InputError):
        starts += islice(others, max(shortlister.affordable // _MOST_MOVES - 1, 0))
    for start in dict.fromkeys(starts):
        descent = search.restarted(start)
        _descend(planner, descent, shortlister, moves, count)
        search.keep_if_better(descent.best or start, 0.0 if start is starts[0] else _LEAST_GAIN)


def _descend_by_bounds(
    search: Search, best: Candidate, shortlister: Shortlister, moves: Moves, count: int
) -> None:
    """Simulate only the last placement, so that gains too small to keep one by one add up."""
    start = bound = shortlister.bound(best.placement)
    if bound is None:
        return
    for _ in range(count):
        changed = shortlister.bound(moves.neighbour(bound.placement), bound.seconds)
        bound = min(bound, changed or bound)
    if bound is not start:
        search.try_unless_slower(bound, _LEAST_GAIN)


def _descend(
    planner: Planner, search: Search, shortlister: Shortlister, moves: Moves, count: int
) -> None:
    """Try `count` distinct moves, each from the best placement so far."""
    start, seen = search.best, set()
    for _ in range(4 * count):
        assert search.best is not None
        placement = moves.neighbour(search.best.placement)
        if (key := tuple(map(placement.get, planner.nodes))) not in seen:
            seen.add(key)
            with contextlib.suppress(InputError):
                _try_move(planner, search, shortlister, placement)
        if len(seen) == count or search.steps > _MOST_STEPS:
            break
    if search.best and search.best is not start:
        search.consider(search.best.placement)


def _try_move(
    planner: Planner, search: Search, shortlister: Shortlister, placement: Placement
) -> None:
    limit = search.seconds_to_beat * (1 - _LEAST_GAIN)
    bounds = [shortlister.bound(placement, limit)]
    sequence, modes = planner.machine_by_machine(placement), planner.modes_for(placement)
    for replay in modes if search.over_cap else modes[:1]:  # eager launches need less memory
        bounds.append(planner.lower_bounds.of(placement, sequence, replay, limit))
    for bound in sorted(filter(None, bounds)):
        search.try_unless_slower(bound, _LEAST_GAIN)
