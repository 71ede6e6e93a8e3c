"""How long each step keeps its host busy, given the other steps of its call.

The profile's probes give a step's penalty at up to two amounts of other work: CPU nodes for a GPU
step, and GPU steps for a CPU node. In between it goes by the square root of that work, as cache
misses roughly do. Steps that no probe covers get the machine's own cold-cache penalty.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from math import sqrt
from typing import NamedTuple, cast

from ape.costs.context import Context, Penalties, StepKind
from ape.costs.curves import Points, interpolate
from ape.scheduling.lowering.steps import Step
from ape.scheduling.simulation.cold_cache import cold_cache_penalties
from ape.scheduling.simulation.cost_model import CostModel, HostWork

_COPY_KINDS: tuple[StepKind, ...] = ("upload", "download", "wait")


class HostTimes(NamedTuple):
    steps: list[float]
    exits: dict[str, float]  # after the last step, for each GPU that the call used


class Mix(NamedTuple):
    """How much work of each sort a call holds."""

    cpu_seconds: float
    gpu_steps: Counter[str]  # by GPU


def mix_of(works: Sequence[HostWork]) -> Mix:
    cpu_seconds = sum(work.seconds for work in works if work.kind == "node")
    return Mix(cpu_seconds, Counter(work.gpu for work in works if work.gpu))


def host_times(cost_model: CostModel, host: str, steps: Sequence[Step]) -> HostTimes:
    works = [cost_model.host_work(host, step) for step in steps]
    mix = mix_of(works)
    works += (cost_model.exit_work(gpu) for gpu in mix.gpu_steps)
    unprobed = cold_cache_penalties(cost_model, host, works)
    penalties = list(unprobed)
    for gpu, _ in reversed(mix.gpu_steps.most_common()):  # CPU nodes go by the busiest GPU's
        if context := cost_model.contexts.get(gpu):
            probed = _Probed(context, mix.cpu_seconds, mix.gpu_steps[gpu], cost_model.graph.nbytes)
            for index, work in enumerate(works):
                if work.gpu == gpu or work.kind == "node":
                    penalties[index] = probed.penalty(work, unprobed[index])
    seconds = [max(work.seconds + extra, 0.0) for work, extra in zip(works, penalties, strict=True)]
    exits = dict(zip(mix.gpu_steps, seconds[len(steps) :], strict=True))
    return HostTimes(seconds[: len(steps)], exits)


class _Probed:
    """One GPU's measured penalties, for a call with so much work of each sort."""

    def __init__(
        self, context: Context, cpu_seconds: float, gpu_steps: int, nbytes: Callable[[str], int]
    ) -> None:
        self._all_gpu, self._mixed, self._nbytes = context.all_gpu, context.mixed, nbytes
        self._cpu_seconds, self._gpu_steps = cpu_seconds, gpu_steps

    def penalty(self, work: HostWork, unprobed: float) -> float:
        kind = cast(StepKind, work.kind)
        all_gpu = self._all_gpu.seconds.get(kind, {}).get(work.name)
        if self._mixed is None:
            return unprobed if all_gpu is None else all_gpu + unprobed * self._is_past_all_gpu
        readings = (self._all_gpu, all_gpu), (self._mixed, self._among_cpu_nodes(kind, work.name))
        other_work = _gpu_steps if kind == "node" else _cpu_seconds
        points = {0.0: 0.0} | {
            sqrt(other_work(probes)): extra for probes, extra in readings if extra is not None
        }
        here = self._gpu_steps if kind == "node" else self._cpu_seconds
        return interpolate(sorted(points.items()), sqrt(here))

    @property
    def _is_past_all_gpu(self) -> bool:
        """Whether the call has much more CPU work than the probe with all on the GPU had."""
        return self._cpu_seconds > 2 * self._all_gpu.cpu_seconds

    def _among_cpu_nodes(self, kind: StepKind, name: str) -> float | None:
        assert self._mixed is not None
        if (own := self._mixed.seconds.get(kind, {}).get(name)) is not None:
            return own
        if kind == "launch":  # the probes replayed this node; both ways call the driver
            return self._mixed.seconds.get("replay", {}).get("")
        return interpolate(self._by_size[kind], self._nbytes(name)) if kind in _COPY_KINDS else None

    @cached_property
    def _by_size(self) -> dict[StepKind, Points]:
        """For the values that no probe happened to move."""
        assert self._mixed is not None
        curves: dict[StepKind, Points] = {}
        for kind in _COPY_KINDS:
            extras = defaultdict(list)
            for value, extra in self._mixed.seconds.get(kind, {}).items():
                extras[self._nbytes(value)].append(extra)
            curves[kind] = [(size, statistics.fmean(extras[size])) for size in sorted(extras)]
        return curves


def _gpu_steps(probes: Penalties) -> float:
    return probes.gpu_steps


def _cpu_seconds(probes: Penalties) -> float:
    return probes.cpu_seconds
