"""How far off each sort of time may be, as a share of it. A prediction's interval rests on these.

The least errors cover what measuring can't show, such as a host whose speed changes between the
profile and the run. Where the measurements themselves varied, the error grows with their spread.
"""

import math
from collections.abc import Collection

from ape.costs.records import Cost
from ape.graph.routes import Ends
from ape.scheduling.simulation.cost_model import CostModel

ON_GPU = 0.05
_ON_HOST = 0.085
_UNPROBED = 0.17  # in a call with messages, or with GPU steps whose penalties were not measured
_CONTENDED = 1.0  # other work took an unknown share of the machine


class HostErrors:
    """The errors of one host's times, in a call that uses these GPUs and links."""

    def __init__(
        self, cost_model: CostModel, host: str, gpus: Collection[str], links: Collection[Ends]
    ) -> None:
        contexts = [cost_model.contexts[gpu] for gpu in gpus if gpu in cost_model.contexts]
        messages = any(cost_model.links[ends].type == "mpi" for ends in links)
        self._least = _UNPROBED if messages or len(contexts) < len(gpus) else _ON_HOST
        flags = [cost_model.overheads[machine].flags for machine in (host, *gpus)]
        flags += (context.flags for context in contexts)
        flags += (point.flags for ends in links for point in cost_model.links[ends].points)
        contended = any("contended" in each for each in flags)
        spread = max((context.spread for context in contexts), default=0.0)
        self.of_steps = _CONTENDED if contended else _with_spread(self._least, spread)

    def of_launch(self, cost: Cost) -> float:
        """No spread is recorded for a launch, so only contention tells one from another step."""
        return self.of_node(cost) if "contended" in cost.flags else self.of_steps

    def of_node(self, cost: Cost) -> float:
        return _of_node(cost, self._least)


def of_gpu_node(cost: Cost) -> float:
    return _of_node(cost, ON_GPU)


def _of_node(cost: Cost, least: float) -> float:
    if "contended" in cost.flags:
        return _CONTENDED
    return _with_spread(least, cost.spread_seconds / cost.seconds) if cost.seconds else 0.0


def _with_spread(least: float, spread: float) -> float:
    """`spread` is an interquartile range, as a share of the median. Half lies on either side."""
    return math.hypot(least, min(spread / 2, _CONTENDED))
