"""Choosing among the ways to cut a graph into stages, by simulating the likeliest."""

from itertools import islice

from ape.errors import InputError
from ape.scheduling.schedulers.candidates import Candidate, Eligible, Placement, Planner
from ape.scheduling.schedulers.stages import Stages

_MOST_PIPELINES = 8  # that are simulated for each margin
_MEMORY_MARGINS = (0, 0.5, 0.75, 1, 1.25, 1.5, 2, 4)  # see `Stages.placements`
_MOST_NODES = 5000  # over all the pipelines of a small graph that are simulated


def best_pipeline(planner: Planner, eligible: Eligible) -> Candidate:
    """The one with the shortest period or, if none fits, the one that comes nearest."""
    stages, tried = Stages(planner, eligible), list[Placement]()
    best: Candidate | None = None
    cause = "no stages suit its pins, caps and links"

    def simulated(placement: Placement) -> list[Candidate]:
        nonlocal best, cause
        tried.append(placement)
        try:
            found = list(planner.candidates(placement, planner.nodes))
        except InputError as error:
            cause = str(error)
            return []
        best = min([best, *found] if best else found, key=lambda each: each.rank)
        return found

    # Only the simulator knows the stages' memory, so they get ever more room until they all fit.
    for margin in _MEMORY_MARGINS:
        untried = (each for each in stages.placements(margin) if each not in tried)
        found = [each for own in islice(untried, _MOST_PIPELINES) for each in simulated(own)]
        if best is None or (found and not any(each.excess for each in found)):
            break
    # A small graph's other cuts follow, until their rough periods are too long to win.
    most = _MOST_NODES // max(len(planner.nodes), 1)
    for seconds, placement in islice(stages.every_placement(), most):
        if best and best.rank <= (0, seconds):
            break
        if placement not in tried:
            simulated(placement)
    if best is None:
        raise InputError(f"there is no feasible pipeline: {cause}")
    return best
