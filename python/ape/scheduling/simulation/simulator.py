"""What a call takes: the runtime's own steps, turned into activities and played on one clock."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, cast

from ape.scheduling.lowering.steps import Routine, Slot
from ape.scheduling.simulation.activities import activities_of
from ape.scheduling.simulation.cost_model import CostModel
from ape.scheduling.simulation.events import Activity, Interval, play

Bottleneck = Literal["cpu", "gpu", "launches", "transfers"]


@dataclass(frozen=True)
class SimulationResult:
    seconds: float
    nodes: dict[str, Interval]
    transfers: dict[tuple[Slot, Slot], Interval]  # by source and destination
    limit: Bottleneck  # what the busiest machine is busy with


def simulate(cost_model: CostModel, routines: Mapping[str, Routine]) -> SimulationResult:
    playback = play(_queues(cost_model, routines))
    nodes, transfers = {}, {}
    for subject, span in playback.spans.items():
        if isinstance(subject, str):
            nodes[subject] = span
        else:
            transfers[cast(tuple[Slot, Slot], subject)] = span
    busiest = max(playback.busy, key=playback.busy.__getitem__, default=("cpu", ""))
    return SimulationResult(
        playback.seconds, nodes, transfers, cast(tuple[Bottleneck, str], busiest)[0]
    )


def prediction_interval(cost_model: CostModel, routines: Mapping[str, Routine]) -> Interval:
    """The call's time with every activity as short, and then as long, as its error allows."""
    queues = _queues(cost_model, routines)
    # Other times may change the order in which transfers take a shared card.
    low, _, high = sorted(play(queues, deviation).seconds for deviation in (-1, 0, 1))
    return low, high


def _queues(cost_model: CostModel, routines: Mapping[str, Routine]) -> list[list[Activity]]:
    return [activities_of(cost_model, host, routine) for host, routine in routines.items()]
