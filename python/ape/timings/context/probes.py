"""The placements in which a graph's steps are timed, and the penalties that those times give."""

import itertools
import random
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, cast

from ape.costs.context import Penalties, StepKind
from ape.scheduling.lowering.steps import Step
from ape.scheduling.simulation.cost_model import CostModel
from ape.scheduling.simulation.penalties import mix_of

# A machine keeps each run of up to so many nodes. Short runs move nearly every value.
_LONGEST_RUNS = (2, 7)
_LONGEST_SECONDS, _LONGEST_MIXED_SECONDS = 0.25, 0.05
_MOST_MIXED_NBYTES = 512 << 20  # of all values; the probes are in memory together


class ProbeReading(NamedTuple):
    """The host's time for each of a probe's steps, without its waits for the GPU."""

    steps: Sequence[Step]
    seconds: Sequence[float]
    outside_seconds: float  # before the first step and after the last


def probes_for(cost_model: CostModel, host: str, gpu: str) -> list[frozenset[str]]:
    """The nodes that each probe puts on the GPU. The first has all that can go there.

    Probes that would take long, or much memory, are left out. Penalties matter little in them.
    """
    on_cpu, on_gpu = cost_model.costs[host], cost_model.costs[gpu]
    able = frozenset(node for node, cost in on_gpu.items() if cost.reason is None)

    def seconds(probe: Collection[str]) -> float:
        return sum((on_gpu if node in probe else on_cpu)[node].seconds for node in on_gpu)

    links = (cost_model.links.get(ends) for ends in ((host, gpu), (gpu, host)))
    if not able or seconds(able) > _LONGEST_SECONDS or not all(k and k.points for k in links):
        return []
    if sum(value.nbytes for value in cost_model.graph.values.values()) > _MOST_MIXED_NBYTES:
        return [able]
    mixed = dict.fromkeys(_halves(list(on_gpu), able))
    wanted = (probe for probe in mixed if probe and probe != able)
    return [able, *(probe for probe in wanted if seconds(probe) <= _LONGEST_MIXED_SECONDS)]


def penalties_of(
    cost_model: CostModel, host: str, gpu: str, readings: Sequence[ProbeReading]
) -> Penalties:
    """Each step's mean, over the probes that have that step."""
    extras: dict[StepKind, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    mixes = []
    for steps, times, outside in readings:
        works = [cost_model.host_work(host, step) for step in steps]
        mixes.append(mix_of(works))
        for work, seconds in zip(works, times, strict=True):
            if work.gpu or work.kind == "node":
                extras[cast(StepKind, work.kind)][work.name].append(seconds - work.seconds)
        around = cost_model.checking_seconds(host) + cost_model.exit_work(gpu).seconds
        extras["call"][""].append(outside - around)
    return Penalties(
        cpu_seconds=statistics.fmean(mix.cpu_seconds for mix in mixes),
        gpu_steps=round(statistics.fmean(mix.gpu_steps[gpu] for mix in mixes)),
        seconds={
            kind: {name: round(statistics.fmean(own), 9) for name, own in by_name.items()}
            for kind, by_name in extras.items()
        },
    )


def _halves(nodes: Sequence[str], able: Collection[str]) -> Iterator[frozenset[str]]:
    """Sets that each hold about half of the nodes that are `able` to go on the GPU.

    They come in opposite pairs, so each of those nodes is on either machine equally often.
    """
    for longest in _LONGEST_RUNS:
        draw = random.Random(longest)
        runs = ([side] * draw.randint(1, longest) for side in itertools.cycle((True, False)))
        half = set(itertools.compress(nodes, itertools.chain.from_iterable(runs)))
        yield frozenset(node for node in able if node in half)
        yield frozenset(node for node in able if node not in half)
