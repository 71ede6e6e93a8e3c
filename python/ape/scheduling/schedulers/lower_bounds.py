"""A quick lower bound on a placement's time, which decides what is worth lowering and simulating.

A bound is never above the simulator's time: it takes the same steps in the same order, at their
least times, and leaves some waits out. So a placement whose bound is above a known plan's time
can't beat that plan. No plan reports these bounds.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ape.cluster.topology import Topology
from ape.scheduling.schedulers.clocks import Clocks, Dataflow
from ape.scheduling.schedulers.least_times import LeastTimes
from ape.scheduling.simulation.cost_model import CostModel


@dataclass(frozen=True, order=True)
class LowerBound:
    """Bounds sort by their time."""

    seconds: float
    placement: Mapping[str, str] = field(compare=False)
    sequence: Sequence[str] = field(compare=False)
    replay: bool = field(compare=False)


class LowerBounds:
    """Finds lower bounds for one profile."""

    def __init__(self, cost_model: CostModel, topology: Topology) -> None:
        self.cost_model, self.topology = cost_model, topology
        self.least, self.flow = (
            LeastTimes(cost_model, topology),
            Dataflow(cost_model.graph, topology),
        )

    def clocks(self, placement: Mapping[str, str], replay: bool) -> Clocks:
        return Clocks(self.cost_model, self.least, self.flow, placement, replay)

    def of(
        self,
        placement: Mapping[str, str],
        sequence: Sequence[str],
        replay: bool,
        limit_seconds: float = math.inf,
    ) -> LowerBound | None:
        """The bound in this order, or None once the call is sure to pass the limit.

        Raises `InputError` if no link can take a value to where it is needed.
        """
        clocks = self.clocks(placement, replay)
        now, seconds_left = clocks.now, clocks.seconds_left
        for node in sequence:
            clocks.launch(node)
            if now[machine := placement[node]] + seconds_left[machine] > limit_seconds:
                return None
        return LowerBound(clocks.finish(), placement, sequence, replay)
