"""Ranking many placements by lower bounds, so that only the most promising are simulated."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Placement, Planner
from ape.scheduling.schedulers.list_scheduling import ListScheduler
from ape.scheduling.schedulers.lower_bounds import LowerBound

# Budgets are the graph's nodes and edges, times the number of bounds.
_STARTS_BUDGET = 400_000  # for the starting placements
_STAGE_BUDGET = 120_000  # for each later stage
_MOST_GAIN_FROM_ORDER = 1.25  # a placement that takes over this many times the best is dropped
_MANY_BOUNDS = 40  # about the number of starting placements

_Variant = tuple[Placement, Sequence[str], bool]  # a placement, an order, and `replay`


class Shortlister:
    """Ranks placements of one profiled graph. `priorities` has its most urgent nodes first.

    `affordable` is the number of bounds that one stage of a search may find.
    """

    def __init__(self, planner: Planner, priorities: Sequence[str]) -> None:
        self._planner, self._priorities = planner, priorities
        self._lower_bounds = planner.lower_bounds
        size = len(planner.nodes) + len(planner.graph.edges)
        self.affordable = max(_STAGE_BUDGET // size, 2)
        self._most_launches = max(_STARTS_BUDGET // size, 12) * len(planner.nodes)
        self._launches = 0

    def ranked(
        self, placements: Iterable[Placement], known_seconds: float, may_not_fit: bool
    ) -> list[LowerBound]:
        """Bounds for the placements that may beat a known time, the quickest first.

        On a large graph the budget may leave out the last placements. One that is far slower than
        another is dropped too, unless the quicker one `may_not_fit` in memory.
        """
        keeps_slow = may_not_fit or self.affordable >= _MANY_BOUNDS
        found, least, self._launches = [], known_seconds, 0
        for placement in placements:
            limit = (known_seconds if keeps_slow else least) * _MOST_GAIN_FROM_ORDER
            if bound := self.bound(placement, limit):
                found.append(bound)
                least = min(least, bound.seconds)
            if self._launches > self._most_launches and not may_not_fit:
                break
        limit = known_seconds if keeps_slow else least
        for variants, most in (
            (self._other_orders, max(self.affordable // 2, 2)),
            (self._other_modes, max(self.affordable // 4, 1)),
        ):
            others = islice((other for each in sorted(found) for other in variants(each)), most)
            found += filter(None, [self._lower_bounds.of(*other, limit) for other in others])
        return sorted(found)

    def bound(self, placement: Placement, limit_seconds: float = math.inf) -> LowerBound | None:
        """The placement in an order chosen for it; None if it passes the limit or lacks a link."""
        replay = self._planner.modes_for(placement)[0]
        try:
            scheduler = ListScheduler(self._lower_bounds, self._priorities, placement, replay)
            bound = scheduler.run(limit_seconds)
        except InputError:
            return None
        self._launches += len(scheduler.sequence) + len(placement) // 4  # for setting it up
        return bound

    def _other_orders(self, bound: LowerBound) -> list[_Variant]:
        """The placement in the orders that `ape.place` would try."""
        placement = bound.placement
        return [(placement, each, bound.replay) for each in self._planner.orders_for(placement)]

    def _other_modes(self, bound: LowerBound) -> list[_Variant]:
        modes = self._planner.modes_for(bound.placement)
        return [(bound.placement, bound.sequence, replay) for replay in modes[1:]]
