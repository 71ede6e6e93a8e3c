"""The steady state of calls that follow each other, in which each host goes on to the next item."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ape.scheduling.lowering.overlapping import OverlappedCopies
from ape.scheduling.lowering.steps import Routine
from ape.scheduling.simulation.activities import activities_of
from ape.scheduling.simulation.background import pipeline_queues
from ape.scheduling.simulation.cost_model import CostModel
from ape.scheduling.simulation.events import Activity, Interval, play, repeated
from ape.scheduling.simulation.overlapping import overlapped_call

_ITEMS = 4  # over which the period is taken, once the pipeline is full


class SteadyState(NamedTuple):
    period_seconds: float
    interval: Interval
    bottleneck: str  # the machine, link or caller that is busy for longest


def steady_state(
    cost_model: CostModel, routines: Mapping[str, Routine], last_host: str
) -> SteadyState:
    """The home machine alone needs no workers, and its calls take turns."""
    home = cost_model.home
    used = {host: own for host, own in routines.items() if own.steps or host == home}
    if len(used) == 1:
        return _once_full([activities_of(cost_model, home, used[home])], filling=1)
    return _once_full(pipeline_queues(cost_model, used, last_host), len(used))


def overlapped_state(
    cost_model: CostModel, routine: Routine, copies: OverlappedCopies
) -> SteadyState:
    """Of the home machine and one GPU, whose copies run beside its kernels.

    Uploads and downloads were each timed alone. Together they share the host's memory, so the
    interval extends to the time that they take in turn.
    """
    state = _once_full([overlapped_call(cost_model, routine, copies)], filling=3)
    in_turn = sum(
        cost_model.links[copy.source.machine, copy.destination.machine].seconds(
            cost_model.graph.nbytes(copy.source.value)
        )
        for copy in (*copies.uploads, *copies.downloads)
        if copy.bulky
    )
    low, high = state.interval
    return state._replace(interval=(low, max(high, in_turn)))


def _once_full(queues: Sequence[Sequence[Activity]], filling: int) -> SteadyState:
    """`queues` have one item's activities, and `filling` items fill the pipeline."""
    few, more = ([repeated(queue, n) for queue in queues] for n in (filling, filling + _ITEMS))
    low, period, high = (
        (play(more, deviation).seconds - play(few, deviation).seconds) / _ITEMS
        for deviation in (-1, 0, 1)
    )
    return SteadyState(period, (min(low, period), max(high, period)), _busiest(queues))


def _busiest(queues: Sequence[Sequence[Activity]]) -> str:
    busy: dict[Hashable, float] = defaultdict(float)
    for activity in chain.from_iterable(queues):
        for resource in activity.resources:
            busy[resource] += activity.seconds
    busiest = max(busy, key=busy.__getitem__)
    return " → ".join(busiest) if isinstance(busiest, tuple) else str(busiest)
