"""The least time that the simulator can charge for a node or a transfer, in any placement.

A step's context penalty depends on the other steps of its call, and may be negative. It always
lies between zero and the probes' readings, so the lowest reading bounds it.
"""

import functools
from collections import defaultdict

from ape.cluster.topology import Topology
from ape.costs.context import StepKind
from ape.graph.routes import Ends
from ape.scheduling.simulation.cost_model import CostModel, MessagePrice


class LeastTimes:
    """Lower bounds for one profile. Both estimates and the exact method's bound rest on them."""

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
        alike: dict[object, Ends] = {}  # links with the same points share their look-ups
        self._twins = {
            ends: alike.setdefault(link.points, ends) for ends, link in cost_model.links.items()
        }
        self.running = functools.cache(self._running)
        self._largest_saving = functools.cache(self._find_largest_saving)

    def _running(self, machine: str, replay: bool) -> dict[str, float]:
        """By node, the time for which it holds a CPU, or a GPU's stream."""
        costs = self._cost_model.costs[machine]
        if machine == self._topology.host_of(machine):
            savings = self._savings[machine, "node"]
            return {n: max(cost.seconds - savings.get(n, 0.0), 0.0) for n, cost in costs.items()}
        eager = {node: self.eager(node, machine) for node in costs}
        if not replay:
            return eager
        return {  # a replayable node may still be launched eagerly
            node: min(eager[node], self._cost_model.replayed(node, machine))
            if cost.replayable
            else eager[node]
            for node, cost in costs.items()
        }

    def eager(self, node: str, gpu: str) -> float:
        """The time for which a node that is launched by itself holds the GPU's stream."""
        cost, overheads = self._cost_model.costs[gpu][node], self._cost_model.overheads[gpu]
        if cost.waits:
            return self.launching(node, gpu)
        gap = max(overheads.launch_gap_seconds - overheads.replay_gap_seconds, 0.0)
        return cost.seconds and self._cost_model.replayed(node, gpu) + gap

    def launching(self, node: str, gpu: str) -> float:
        """The host's time to launch a node by itself."""
        cost = self._cost_model.costs[gpu][node]
        seconds = max(cost.seconds, cost.host_seconds) if cost.waits else cost.host_seconds
        # A node that no probe launched takes a replay's penalty.
        saving = max(
            self._savings[gpu, "launch"].get(node, 0.0), self._largest_saving(gpu, "replay")
        )
        return max(seconds - saving, 0.0)

    def replaying(self, gpu: str) -> float:
        """The host's time to launch a CUDA graph."""
        overheads = self._cost_model.overheads[gpu]
        seconds = overheads.replay_host_seconds + overheads.guard_seconds
        return max(seconds - self._largest_saving(gpu, "replay"), 0.0)

    def upload(self, gpu: str, nbytes: int) -> tuple[float, float]:
        """The host's time to start an upload, and the delay from then until the value arrives."""
        price = self._cost_model.copy(self._twins[self._topology.host_of(gpu), gpu], nbytes)
        # A value that no probe moved takes the penalty of others of about its size.
        return max(price.host - self._largest_saving(gpu, "upload"), 0.0), price.wire

    def download(self, gpu: str, nbytes: int) -> float:
        """The delay from a value being made on a GPU until its host has it."""
        host = self._topology.host_of(gpu)
        wire = self._cost_model.copy(self._twins[gpu, host], nbytes).wire
        return wire + self._cost_model.latency(gpu, host)

    def message(self, ends: Ends, nbytes: int) -> MessagePrice:
        """A message's penalties are never negative."""
        return self._cost_model.message(self._twins[ends], nbytes)

    def crossing(self, ends: Ends, nbytes: int) -> float:
        """The delay from a value being at one end of a link until it can be read at the other."""
        match self._topology.network[ends]:
            case "togpu":
                return sum(self.upload(ends[1], nbytes))
            case "fromgpu":
                return self.download(ends[0], nbytes)
        return self._cost_model.links[ends].seconds(nbytes)

    def _find_largest_saving(self, gpu: str, kind: StepKind) -> float:
        return max(self._savings[gpu, kind].values(), default=0.0)
