"""Searching for a profiled graph's placement. Lower bounds choose what to simulate."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from itertools import product

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Candidate, Eligible, Placement, Planner
from ape.scheduling.schedulers.lower_bounds import LowerBound
from ape.scheduling.schedulers.moves import moved
from ape.scheduling.schedulers.shortlist import Shortlister

# Budgets count steps and not seconds, so that one seed gives one plan on any host.
_MOST_STEPS = 80_000  # that are lowered for one shortlist
_LEAST_LATE_GAIN = 0.03  # that a bound must promise once a quarter of those are spent
_MOST_CUTS = 32  # the places at which a large graph may be cut to fill a machine, if a plan fits
_ROUNDING = 1 + 1e-9  # a bound adds the same times as the simulator, in another order


class Search:
    """Keeps the `best` candidate that it has tried: the nearest to fitting, then the quickest."""

    def __init__(self, planner: Planner, eligible: Eligible) -> None:
        self._planner, self.eligible = planner, eligible
        self.best: Candidate | None = None
        self.over_cap: dict[str, None] = {}  # the machines whose memory caps have been in the way
        self.last_error = ""  # from the latest placement that couldn't be lowered
        self.steps = 0  # lowered in this stage
        self._tried: dict[Hashable, float] = {}  # the least gain that was asked of each candidate

    def restarted(self, start: Candidate) -> "Search":
        """A new search whose best so far is `start`."""
        search = Search(self._planner, self.eligible)
        search.best, search.over_cap = start, self.over_cap
        return search

    @property
    def seconds_to_beat(self) -> float:
        return self.best.simulation.seconds if self.best and not self.best.excess else math.inf

    @property
    def fits(self) -> bool:
        return self.best is not None and not self.best.excess

    @property
    def pinned_to(self) -> list[str]:
        """The machines that are some node's only choice."""
        return list(dict.fromkeys(own[0] for own in self.eligible.values() if len(own) == 1))

    def gathered(self, placement: Placement) -> Placement:
        return self._planner.groups.gathered(placement, self.eligible)

    def consider(self, placement: Placement, sequence: Sequence[str] | None = None) -> None:
        """A placement with and without CUDA graphs, and in a few orders if none is given."""
        placement = self.gathered(placement)
        for order in self._planner.orders_for(placement) if sequence is None else [sequence]:
            for replay in self._planner.modes_for(placement):
                self._try(placement, order, replay)

    def consider_single_machines(self) -> None:
        """Each machine with all that it can run, unless that is known to be too slow."""
        planner = self._planner
        for machine in sorted(planner.alternatives, key=lambda m: planner.alternatives[m].seconds):
            if (known := planner.alternatives[machine]).seconds < self.seconds_to_beat:
                self._try(planner.all_on(machine, self.eligible), known.sequence, known.replay)
        if self.best is None:
            self.consider(planner.all_on(planner.topology.home, self.eligible))

    def consider_shortlist(
        self,
        shortlister: Shortlister,
        placements: Iterable[Placement],
        is_last_resort: bool = False,
    ) -> None:
        """The placements with the best bounds, until the budget for simulating is spent.

        A last resort bounds every placement, and goes past the budget until one fits.
        """
        self.steps = 0
        for bound in shortlister.ranked(placements, self.seconds_to_beat, is_last_resort):
            gain = 1 - bound.seconds / self.seconds_to_beat if self.seconds_to_beat else 0.0
            is_affordable = self.steps < _MOST_STEPS or (is_last_resort and not self.fits)
            if is_affordable and (self.steps < _MOST_STEPS / 4 or gain > _LEAST_LATE_GAIN):
                self.try_unless_slower(bound)

    def consider_all(self, placements: Iterable[tuple[Placement, Sequence[str] | None]]) -> None:
        """As `consider` for each, with no budget: only what is sure to be slower is skipped."""
        planner, lower_bounds, bounds = self._planner, self._planner.lower_bounds, []
        limit = self.seconds_to_beat * _ROUNDING
        for placement, sequence in placements:
            modes = [
                replay
                for replay in planner.modes_for(placement)
                if max(lower_bounds.least.loads(placement, replay).values()) <= limit
            ]
            if not modes:
                continue
            orders = planner.orders_for(placement) if sequence is None else [sequence]
            try:
                bounds += [
                    lower_bounds.of(placement, order, replay, limit)
                    for order, replay in product(orders, modes)
                ]
            except InputError as error:
                self.last_error = str(error)
        for bound in sorted(filter(None, bounds)):
            self.try_unless_slower(bound)

    def consider_filling(self) -> None:
        """Fill the machines in `over_cap` up to their caps in turn, from each end of the graph."""
        planner, cpus = self._planner, self._planner.topology.cpus
        full = list(self.over_cap)
        if planner.is_large_cluster:  # their like haven't been tried, and are as small
            kinds = {planner.first_alike[name] for name in full}
            full = [name for name in planner.machines if planner.first_alike[name] in kinds]
        capped = sorted(full, key=lambda name: name in cpus)
        others = [name for name in cpus if name not in capped]
        base = (*others, *capped[::-1])[0]
        if planner.is_large and self.fits:  # filling is slow, and seldom beats a split among CPUs
            capped = [name for name in capped if name not in cpus]
        for nodes in (planner.nodes, planner.nodes[::-1]):
            for replay in planner.modes if planner.topology.gpus else (False,):
                placement, rest = planner.all_on(base, self.eligible), nodes
                for machine in capped:
                    count = self._most_that_fit(placement, rest, machine, replay)
                    placement = self.gathered(
                        moved(placement, rest[:count], machine, self.eligible)
                    )
                    if not (rest := rest[count:]):
                        break
                self.consider(placement)

    def _most_that_fit(
        self, placement: Placement, nodes: Sequence[str], machine: str, replay: bool
    ) -> int:
        """How many of the first `nodes` can move to the machine without passing its cap."""
        is_rough = self._planner.is_large and self.fits
        stride = max(len(nodes) // _MOST_CUTS, 1) if is_rough else 1
        counts = [*range(0, len(nodes), stride), len(nodes)]

        def is_too_many(count: int) -> bool:
            changed = self.gathered(moved(placement, nodes[:count], machine, self.eligible))
            try:
                candidate = self._planner.candidate(changed, self._planner.nodes, replay)
            except InputError:
                return True
            if not is_rough:
                self.keep_if_better(candidate)
            return machine in candidate.excess

        return counts[bisect_left(counts[1:], True, key=is_too_many)]

    def try_unless_slower(self, bound: LowerBound, least_gain: float = 0.0) -> None:
        """Lower and simulate the bound's placement, if it could be quicker than the best."""
        if bound.seconds <= self.seconds_to_beat * (1 - least_gain) * _ROUNDING:
            self._try(bound.placement, bound.sequence, bound.replay, least_gain)

    def _try(
        self, placement: Placement, sequence: Sequence[str], replay: bool, least_gain: float = 0.0
    ) -> None:
        key = tuple(sequence), tuple(map(placement.__getitem__, sequence)), replay
        if self._tried.get(key, math.inf) <= least_gain:
            return
        self._tried[key] = least_gain
        try:
            candidate = self._planner.candidate(placement, sequence, replay)
        except InputError as error:
            self.last_error = str(error)
        else:
            self.steps += candidate.step_count
            self.keep_if_better(candidate, least_gain)

    def keep_if_better(self, candidate: Candidate, least_gain: float = 0.0) -> None:
        """Make the candidate the best if it is nearer to fitting, or quicker by that share."""
        # Time and memory are each slow to predict, so whichever is likelier to fail goes first.
        if not self.over_cap and candidate.simulation.seconds >= self.seconds_to_beat:
            return
        self.over_cap |= dict.fromkeys(candidate.excess)
        if self.best is not None and candidate.total_excess > self.best.total_excess:
            return
        rank = candidate.total_excess, candidate.simulation.seconds / (1 - least_gain)
        if self.best is None or rank < self.best.rank:
            self.best = candidate
