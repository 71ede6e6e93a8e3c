"""Estimating many placements, so that only the most promising need to be simulated."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Placement, Planner
from ape.scheduling.schedulers.estimate import Estimate
from ape.scheduling.schedulers.list_scheduling import ListScheduler

# Budgets are the graph's nodes and edges, times the number of estimates.
_STARTS_BUDGET = 400_000  # for the starting placements
_STAGE_BUDGET = 120_000  # for each later stage
_MOST_GAIN_FROM_ORDER = 1.25  # a placement that takes over this many times the best is dropped
_MANY_ESTIMATES = 40  # about the number of starting placements

_Variant = tuple[Placement, Sequence[str], bool]  # a placement, an order, and `replay`


class Shortlister:
    """Estimates placements of one profiled graph. `priorities` has its most urgent nodes first.

    `affordable` is the number of estimates that one stage of a search may make.
    """

    def __init__(self, planner: Planner, priorities: Sequence[str]) -> None:
        self._planner, self._estimator, self._priorities = planner, planner.estimator, priorities
        size = len(planner.nodes) + len(planner.graph.edges)
        self.affordable = max(_STAGE_BUDGET // size, 2)
        self._most_launches = max(_STARTS_BUDGET // size, 12) * len(planner.nodes)
        self._launches = 0

    def ranked(
        self, placements: Iterable[Placement], known_seconds: float, may_not_fit: bool
    ) -> list[Estimate]:
        """Estimates for the placements that may beat a known time, the quickest first.

        On a large graph the budget may leave out the last placements. One that is far slower than
        another is dropped too, unless the quicker one `may_not_fit` in memory.
        """
        keeps_slow = may_not_fit or self.affordable >= _MANY_ESTIMATES
        found, least, self._launches = [], known_seconds, 0
        for placement in placements:
            limit = (known_seconds if keeps_slow else least) * _MOST_GAIN_FROM_ORDER
            if estimate := self.estimate(placement, limit):
                found.append(estimate)
                least = min(least, estimate.seconds)
            if self._launches > self._most_launches and not may_not_fit:
                break
        limit = known_seconds if keeps_slow else least
        for variants, most in (
            (self._other_orders, max(self.affordable // 2, 2)),
            (self._other_modes, max(self.affordable // 4, 1)),
        ):
            others = islice((other for each in sorted(found) for other in variants(each)), most)
            found += filter(None, [self._estimator.estimate(*other, limit) for other in others])
        return sorted(found)

    def estimate(self, placement: Placement, limit_seconds: float = math.inf) -> Estimate | None:
        """The placement in an order chosen for it; None if it passes the limit or lacks a link."""
        replay = self._planner.modes_for(placement)[0]
        try:
            scheduler = ListScheduler(self._estimator, self._priorities, placement, replay)
            estimate = scheduler.run(limit_seconds)
        except InputError:
            return None
        self._launches += len(scheduler.sequence) + len(placement) // 4  # for setting it up
        return estimate

    def _other_orders(self, estimate: Estimate) -> list[_Variant]:
        """The placement in the orders that `ape.place` would try."""
        placement = estimate.placement
        return [(placement, each, estimate.replay) for each in self._planner.orders_for(placement)]

    def _other_modes(self, estimate: Estimate) -> list[_Variant]:
        modes = self._planner.modes_for(estimate.placement)
        return [(estimate.placement, estimate.sequence, replay) for replay in modes[1:]]
