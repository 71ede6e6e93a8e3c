"""The least time that the simulator can charge for a node or a transfer, in any placement.

A step's context penalty depends on the other steps of its call, and may be negative. It always
lies between zero and the probes' readings, so the lowest reading bounds it.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ape.cluster.topology import Topology
from ape.costs.context import StepKind
from ape.costs.records import Cost
from ape.graph.routes import Ends
from ape.scheduling.simulation.cost_model import CostModel, MessagePrice


class EagerTimes(NamedTuple):
    on_gpu: float
    until_start: float  # the host's, until the first kernel is queued
    on_host: float


class LeastTimes:
    """Lower bounds for one profile. The search's bounds and the exact method's rest on them."""

    def __init__(self, cost_model: CostModel, topology: Topology) -> None:
        self._cost_model, self._topology = cost_model, topology
        # By machine and kind of step, then by node or value. A CPU node's are under its host.
        self._savings: dict[tuple[str, StepKind], dict[str, float]] = defaultdict(dict)
        for gpu in topology.gpus:
            if context := cost_model.contexts.get(gpu):
                for probes in filter(None, (context.all_gpu, context.mixed)):
                    for kind, readings in probes.seconds.items():
                        own = self._savings[topology.host_of(gpu) if kind == "node" else gpu, kind]
                        own |= {name: max(-s, own.get(name, 0.0)) for name, s in readings.items()}
        alike: dict[object, Ends] = {}  # links with the same times share their look-ups
        self._first_alike = {
            ends: link.same_as or alike.setdefault(link.model, ends)
            for ends, link in cost_model.links.items()
        }
        self._twins = self._first_twins()
        self._running_on = functools.cache(self._running)
        self._eager_on = functools.cache(self._eager)
        self.upload, self.download = functools.cache(self._upload), functools.cache(self._download)
        self.replaying = functools.cache(self._replaying)
        self._largest_saving = functools.cache(self._find_largest_saving)

    def running(self, machine: str, replay: bool) -> dict[str, float]:
        """By node, the time for which it holds a CPU, or a GPU's stream."""
        return self._running_on(self._twins[machine], replay)

    def eager(self, gpu: str) -> dict[str, EagerTimes]:
        """By node, its times if it is launched by itself."""
        return self._eager_on(self._twins[gpu])

    def loads(self, placement: Mapping[str, str], replay: bool) -> dict[str, float]:
        """The time that each machine spends on its nodes, in any order."""
        loads = dict.fromkeys(self._topology.hosts, 0.0)
        seconds = {machine: self.running(machine, replay) for machine in set(placement.values())}
        for node, machine in placement.items():
            loads[machine] += seconds[machine][node]
        return loads

    def _first_twins(self) -> dict[str, str]:
        """For each machine, the first with the same costs, overheads and context penalties."""
        model, hosts, contexts = (
            self._cost_model,
            self._topology.hosts,
            defaultdict[str, set[int]](set),
        )
        for gpu, context in model.contexts.items():
            contexts[gpu].add(id(context))
            contexts[hosts[gpu]].add(id(context))
        firsts: dict[object, str] = {}
        return {
            m: firsts.setdefault(
                (id(model.costs[m]), model.overheads[m], frozenset(contexts[m])), m
            )
            for m in hosts
        }

    def _running(self, machine: str, replay: bool) -> dict[str, float]:
        costs = self._cost_model.costs[machine]
        if machine == self._topology.host_of(machine):
            savings = self._savings[machine, "node"]
            return {n: max(cost.seconds - savings.get(n, 0.0), 0.0) for n, cost in costs.items()}
        eager, replayed = self.eager(machine), self._cost_model.replayed
        return {  # a replayable node may still be launched eagerly
            node: min(seconds, replayed(node, machine))
            if replay and costs[node].replayable
            else seconds
            for node, (seconds, _, _) in eager.items()
        }

    def _eager(self, gpu: str) -> dict[str, EagerTimes]:
        cost_model, savings = self._cost_model, self._savings[gpu, "launch"]
        overheads = cost_model.overheads[gpu]
        gap = max(overheads.launch_gap_seconds - overheads.replay_gap_seconds, 0.0)
        unprobed = self._largest_saving(gpu, "replay")  # what a node that no probe launched takes

        def times(node: str, cost: Cost) -> EagerTimes:
            on_host = max(cost.seconds, cost.host_seconds) if cost.waits else cost.host_seconds
            on_host = max(on_host - max(savings.get(node, 0.0), unprobed), 0.0)
            if cost.waits:
                return EagerTimes(on_host, 0.0, on_host)
            on_gpu = cost.seconds and cost_model.replayed(node, gpu) + gap
            later_launches = max(cost.host_seconds - overheads.launch_seconds, 0.0)
            return EagerTimes(on_gpu, max(on_host - later_launches, 0.0), on_host)

        return {node: times(node, cost) for node, cost in cost_model.costs[gpu].items()}

    def _replaying(self, gpu: str) -> float:
        """The host's time to launch a CUDA graph."""
        overheads = self._cost_model.overheads[gpu]
        seconds = overheads.replay_host_seconds + overheads.guard_seconds
        return max(seconds - self._largest_saving(gpu, "replay"), 0.0)

    def _upload(self, gpu: str, nbytes: int) -> tuple[float, float]:
        """The host's time to start an upload, and the time of the copy itself."""
        price = self._cost_model.copy(self._first_alike[self._topology.host_of(gpu), gpu], nbytes)
        wire = price.wire + self._cost_model.overheads[gpu].upload_seconds
        # A value that no probe moved takes the penalty of others of about its size.
        return max(price.host - self._largest_saving(gpu, "upload"), 0.0), wire

    def _download(self, gpu: str, nbytes: int) -> tuple[float, float, float]:
        """As `upload`, and the delay until the host sees that the copy has ended."""
        host = self._topology.host_of(gpu)
        price = self._cost_model.copy(self._first_alike[gpu, host], nbytes)
        on_host = max(price.host - self._largest_saving(gpu, "download"), 0.0)
        wire = price.wire + self._cost_model.overheads[gpu].download_seconds
        return on_host, wire, self._cost_model.latency(gpu, host)

    def message(self, ends: Ends, nbytes: int) -> MessagePrice:
        """A message's penalties are never negative."""
        return self._cost_model.message(self._first_alike[ends], nbytes)

    def crossing(self, ends: Ends, nbytes: int) -> float:
        """The delay from a value being at one end of a link until it can be read at the other."""
        match self._topology.network[ends]:
            case "togpu":
                return sum(self.upload(ends[1], nbytes))
            case "fromgpu":
                return sum(self.download(ends[0], nbytes)[1:])
        return self._cost_model.links[ends].seconds(nbytes)

    def _find_largest_saving(self, gpu: str, kind: StepKind) -> float:
        return max(self._savings[gpu, kind].values(), default=0.0)
