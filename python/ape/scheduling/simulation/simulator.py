"""What a call takes: the runtime's own steps, priced from a profile.

Each host has a clock. So has each GPU, for the work queued on it, and each link.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ape.costs.overheads import Overheads, on_curve
from ape.graph.routes import Ends
from ape.scheduling.lowering.steps import (
    Copy,
    Detach,
    Free,
    Launch,
    Recv,
    Replay,
    Routine,
    Send,
    Slot,
    WaitCopy,
)
from ape.scheduling.simulation.cold_cache import chills
from ape.scheduling.simulation.cost_model import CostModel

Limit = Literal["cpu", "gpu", "launches", "transfers"]
Interval = tuple[float, float]
_Engine = Literal["kernels", "upload", "download"]


@dataclass
class SimulationResult:
    seconds: float = 0.0
    nodes: dict[str, Interval] = field(default_factory=dict)
    transfers: dict[tuple[Slot, Slot], Interval] = field(default_factory=dict)
    busy: dict[tuple[Limit, str], float] = field(default_factory=lambda: defaultdict(float))

    @property
    def limit(self) -> Limit:
        """What the busiest machine is busy with."""
        return max(self.busy, key=self.busy.__getitem__, default=("cpu", ""))[0]


def simulate(cost_model: CostModel, routines: Mapping[str, Routine]) -> SimulationResult:
    world = _World(cost_model)
    hosts = deque(_Host(name, world).run(routine) for name, routine in routines.items())
    while hosts:
        host = hosts.popleft()
        if next(host, False):
            hosts.append(host)
    return world.simulation


@dataclass
class _World:
    cost_model: CostModel
    simulation: SimulationResult = field(default_factory=SimulationResult)
    free: dict[str | Ends, float] = field(default_factory=lambda: defaultdict(float))  # GPUs, links
    offers: dict[Slot, float] = field(default_factory=dict)  # since when a sender has been waiting
    arrivals: dict[Slot, float] = field(default_factory=dict)


class _Host:
    def __init__(self, name: str, world: _World) -> None:
        self._name, self._world, self._cost_model = name, world, world.cost_model
        self._free, self._simulation = world.free, world.simulation
        self._now = self._spent = 0.0
        self._gpus: dict[str, float] = {}  # those that it has used, with their latencies
        self._engines: dict[str, _Engine] = {}  # the last that each one's stream used

    def run(self, routine: Routine) -> Iterator[bool]:
        """Yields whenever it must wait for another host."""
        own, graph = self._cost_model.overheads[self._name], self._cost_model.graph
        if self._name == self._cost_model.home:
            self._now = own.call_seconds + own.input_seconds * len(graph.fed)
        steps = [step for step in routine.steps if not isinstance(step, Free)]
        extras = chills(self._cost_model, self._name, steps)
        for step, chill in zip(steps, extras, strict=True):
            match step:
                case Launch(node, self._name):
                    seconds = self._cost_model.costs[self._name][node].seconds
                    self._simulation.nodes[node] = self._spend(seconds, "cpu")
                case Launch():
                    self._spend(chill, "launches")
                    self._launch(step)
                case Replay():
                    self._replay(step, chill)
                case Copy():
                    self._copy(step, chill + self._cost_model.gathering(step.source))
                case Send():
                    self._spend(chill + self._cost_model.gathering(step.source), "transfers")
                    yield from self._send(step)
                case WaitCopy():
                    self._collect(step, chill)
                case Recv():
                    yield from self._receive(step)
                    self._spend(chill, "transfers")
                case Detach(slot):
                    self._spend(own.seconds_per_byte * graph.nbytes(slot.value), "cpu")
        for gpu, latency in self._gpus.items():
            self._now = max(self._now, self._free[gpu] + latency)
            self._now += self._cost_model.overheads[gpu].call_seconds
            # The code around the steps runs once in a call, so all of the host's work cools it.
            self._now += on_curve(self._cost_model.overheads[gpu].chill, self._spent)
        self._simulation.seconds = max(self._simulation.seconds, self._now)

    def _spend(self, seconds: float, kind: Limit) -> Interval:
        start, self._now = self._now, self._now + seconds
        self._spent += seconds
        self._simulation.busy[kind, self._name] += seconds
        return start, self._now

    def _queue(
        self, gpu: str, ready: float, seconds: float, engine: _Engine = "kernels"
    ) -> Interval:
        overheads, last = self._cost_model.overheads[gpu], self._engines.get(gpu, engine)
        switching = 0.0
        if engine != last:
            switching += overheads.upload_switch_seconds * ("upload" in (engine, last))
            switching += overheads.download_switch_seconds * ("download" in (engine, last))
        start = max(self._free[gpu] + switching, ready)
        self._free[gpu], self._engines[gpu] = start + seconds, engine
        busy = self._simulation.busy
        busy[("gpu", gpu) if engine == "kernels" else ("transfers", self._name)] += seconds
        return start, start + seconds

    def _overheads(self, gpu: str) -> Overheads:
        if gpu not in self._gpus:
            self._gpus[gpu] = self._cost_model.latency(gpu, self._name)
        return self._cost_model.overheads[gpu]

    def _launch(self, step: Launch) -> None:
        gpu, overheads = step.machine, self._overheads(step.machine)
        cost = self._cost_model.costs[gpu][step.node]
        if cost.waits:  # its time was measured with the host's in it
            interval = self._queue(gpu, self._now, max(cost.seconds, cost.host_seconds))
            self._now = interval[1]
        else:
            interval = begun, _ = self._spend(cost.host_seconds, "launches")
            if cost.seconds:
                # A node of many kernels starts after its first launch, and ends after its last.
                ready = begun + min(cost.host_seconds, overheads.launch_seconds)
                gap = max(overheads.launch_gap_seconds - overheads.replay_gap_seconds, 0.0)
                start, end = self._queue(
                    gpu, ready, self._cost_model.replayed(step.node, gpu) + gap
                )
                interval = start, max(end, self._now)
            else:
                interval = (max(self._free[gpu], begun),) * 2
            self._free[gpu] = max(self._free[gpu], interval[1] if cost.seconds else 0.0)
        self._simulation.nodes[step.node] = interval

    def _replay(self, step: Replay, chill: float) -> None:
        gpu, overheads = step.machine, self._overheads(step.machine)
        times = {each.node: self._cost_model.replayed(each.node, gpu) for each in step.launches}
        self._spend(overheads.guard_seconds * (len(step.compared) + 1), "launches")
        if any(times.values()):
            self._spend(overheads.replay_host_seconds + chill, "launches")
            self._queue(gpu, self._now, overheads.replay_seconds)
        for node, seconds in times.items():
            if seconds:
                interval = self._queue(gpu, self._now, seconds)
            else:
                interval = (max(self._free[gpu], self._now),) * 2
            self._simulation.nodes[node] = interval

    def _copy(self, step: Copy, extra: float) -> None:
        ends = step.source.machine, step.destination.machine
        upward = ends[0] == self._name
        gpu, overheads = ends[upward], self._overheads(ends[upward])
        host_seconds, wire, _ = self._cost_model.copy(
            ends, self._cost_model.graph.nbytes(step.source.value)
        )
        wire += overheads.upload_seconds if upward else overheads.download_seconds
        begun, _ = self._spend(host_seconds + extra, "transfers")
        if step.bulky:
            start = max(self._now, self._free[ends], 0.0 if upward else self._free[gpu])
            self._free[ends] = end = start + wire
            self._simulation.busy["transfers", self._name] += wire
            if upward:
                self._free[gpu] = max(self._free[gpu], end)
        else:
            start, end = self._queue(gpu, self._now, wire, "upload" if upward else "download")
        # Most of a bulky upload is the host's work. Any other copy may queue for long first.
        start = begun if upward and step.bulky else start
        self._simulation.transfers[step.source, step.destination] = start, end

    def _collect(self, step: WaitCopy, chill: float) -> None:
        gpu = step.source.machine
        end = self._simulation.transfers[step.source, step.destination][1]
        self._spend(self._cost_model.overheads[gpu].collect_seconds + chill / 2, "transfers")
        self._now = max(self._now, end + self._gpus[gpu])
        price = self._cost_model.copy(
            (gpu, self._name), self._cost_model.graph.nbytes(step.source.value)
        )
        self._spend(price.collecting + chill / 2, "transfers")  # the half after the wait

    def _message(self, step: Send | Recv) -> tuple[Ends, float, float]:
        """Its link, its whole time, and the part of a small one's time that each end spends."""
        ends = step.source.machine, step.destination.machine
        link, nbytes = (
            self._cost_model.links[ends],
            self._cost_model.graph.nbytes(step.source.value),
        )
        seconds = link.seconds(nbytes)
        return ends, seconds, min(link.host_seconds(nbytes), seconds / 2)

    def _send(self, step: Send) -> Iterator[bool]:
        world = self._world
        if step.bulky:
            world.offers[step.destination] = self._now
            while step.destination not in world.arrivals:
                yield True
            self._now = world.arrivals[step.destination]
        else:
            ends, seconds, share = self._message(step)
            start = max(self._spend(share, "transfers")[1], self._free[ends])
            link = self._cost_model.links[ends]
            self._free[ends] = start + max(seconds - link.seconds(0), 0.0)
            world.arrivals[step.destination] = end = start + seconds - 2 * share
            self._simulation.transfers[step.source, step.destination] = self._now - share, end

    def _receive(self, step: Recv) -> Iterator[bool]:
        world, slot = self._world, step.destination
        while slot not in world.offers and slot not in world.arrivals:
            yield True
        ends, seconds, share = self._message(step)
        if slot in world.offers:
            self._now = max(self._now, world.offers[slot], self._free[ends])
            self._simulation.transfers[step.source, slot] = self._spend(seconds, "transfers")
            world.arrivals[slot] = self._now
        else:
            self._now = max(self._now, world.arrivals[slot])
            self._spend(share, "transfers")
