"""A quick estimate of a placement's time, which decides what is worth lowering and simulating.

It keeps only what sets placements apart: the nodes' times, launches, and when transfers make a host
wait. No plan reports an estimate.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ape.cluster.topology import Topology
from ape.scheduling.lowering.steps import BULKY_MESSAGE_NBYTES
from ape.scheduling.simulation.cost_model import CostModel

_SIZE_BITS = 5  # sizes that agree in these leading bits share one look-up of a link's time


@dataclass(frozen=True, order=True)
class Estimate:
    """Estimates sort by their time."""

    seconds: float
    placement: Mapping[str, str] = field(compare=False)
    sequence: Sequence[str] = field(compare=False)
    replay: bool = field(compare=False)


class Estimator:
    """Makes estimates for one profile, and holds the tables that they share."""

    def __init__(self, cost_model: CostModel, topology: Topology) -> None:
        graph = cost_model.graph
        self.cost_model, self.topology, staying = cost_model, topology, graph.staying
        self.args = {  # by node: each value that may have to move, and if it is read on the host
            node.name: [
                (value, position in node.gpu_host_inputs)
                for position, value in enumerate(node.inputs)
                if value not in staying
            ]
            for node in graph.nodes
        }
        self.results = [value for value in graph.results if value not in staying]
        self.readers: dict[str, list[str | None]] = defaultdict(list)  # None is the caller
        for name, args in self.args.items():
            for value, _ in args:
                self.readers[value].append(name)
        for value in self.results:
            self.readers[value].append(None)
        self.left_on_host = {n.outputs[i] for n in graph.nodes for i in n.gpu_host_outputs}
        self.sizes = {value: _rounded(graph.nbytes(value)) for value in self.readers}
        self.message = functools.cache(self._message)
        self.copy = functools.cache(self._copy)

    def estimate(
        self, placement: Mapping[str, str], sequence: Sequence[str], replay: bool
    ) -> Estimate:
        """Raises `InputError` if no link can take a value to where it is needed."""
        clocks = Clocks(self, placement, replay)
        for node in sequence:
            clocks.launch(node)
        return Estimate(clocks.finish(), placement, sequence, replay)

    def _message(self, source: str, destination: str, nbytes: int) -> tuple[float, float]:
        """The time that each end is busy, and the delay between them. Relays cost only delay."""
        route = self.topology.routes.between(source, destination)
        prices = [self.cost_model.message(ends, nbytes) for ends in route]
        seconds = sum(2 * price.host + price.wire + price.latency for price in prices)
        return (seconds, 0.0) if prices[0].bulky else (prices[0].host, seconds - 2 * prices[0].host)

    def _copy(self, source: str, destination: str, nbytes: int) -> tuple[float, float]:
        """The time that the host is busy, and the delay until the value arrives."""
        [ends] = self.topology.routes.between(source, destination)
        price = self.cost_model.copy(ends, nbytes)
        if source == self.topology.host_of(source):
            return price.host, price.wire
        return price.host, price.wire + self.cost_model.latency(source, destination)


class Clocks:
    """Each machine's clock, as nodes are launched one by one. Transfers follow `StepOrder`.

    `now` has the time at which each machine is next free.
    """

    def __init__(self, estimator: Estimator, placement: Mapping[str, str], replay: bool) -> None:
        self._tables, self._placement, self._replay = estimator, placement, replay
        self._hosts, self._home = estimator.topology.hosts, estimator.topology.home
        self._costs, self._nodes = estimator.cost_model.costs, estimator.cost_model.graph.by_name
        self._reader_hosts = {None: self._home} | {n: self._hosts[m] for n, m in placement.items()}
        self.now = dict.fromkeys(self._hosts, 0.0)
        self._origins: dict[str, str] = {}
        self._ends: dict[str, float] = {}  # when each value was made
        self._moved: dict[str, set[str]] = {machine: set() for machine in self._hosts}
        self._unsent: dict[str, list[tuple[str, list[str]]]] = {}  # by host: values, destinations
        self._arrivals: dict[tuple[str, str], tuple[float, float]] = {}  # and the receiver's time
        self._segments: dict[str, str] = {}  # by host: the GPU of the CUDA graph being gathered
        for value in estimator.cost_model.graph.leaves:
            self._made(value, self._home, self._home)
        self._send(self._home)

    def launch(self, node: str) -> list[str]:
        """Gives the hosts that must take a bulky message before the node's host can go on."""
        machine = self._placement[node]
        host = self._hosts[machine]
        if host in self._unsent:
            self._send(host)
        for value, on_host in self._tables.args[node]:
            if self._origins[value] != (target := host if on_host else machine):
                self._bring(value, target)
        if machine == host:
            self.now[host] += self._costs[host][node].seconds
            self._segments.pop(host, None)
        else:
            self._launch_on_gpu(node, machine, host)
        receivers = []
        for value in self._nodes[node].outputs:
            destinations = self._made(value, machine, host)
            if destinations and self._tables.sizes[value] >= BULKY_MESSAGE_NBYTES:
                receivers += destinations
        return receivers

    def finish(self) -> float:
        """The call's time, once every node has been launched."""
        for host in list(self._unsent):
            self._send(host)
        for value in self._tables.results:
            self._bring(value, self._home)
        return max(self.now.values())

    def _launch_on_gpu(self, node: str, gpu: str, host: str) -> None:
        now, cost_model = self.now, self._tables.cost_model
        cost, overheads = self._costs[gpu][node], cost_model.overheads[gpu]
        seconds = cost_model.replayed(node, gpu)
        if not (self._replay and cost.replayable):
            self._segments.pop(host, None)
            now[host] += 0.0 if cost.waits else cost.host_seconds
            if seconds:
                seconds += max(overheads.launch_gap_seconds - overheads.replay_gap_seconds, 0.0)
        elif self._segments.get(host) != gpu:
            self._segments[host] = gpu
            now[host] += overheads.replay_host_seconds
            seconds += overheads.replay_seconds
        now[gpu] = max(now[gpu], now[host]) + seconds
        if cost.waits:
            now[host] = now[gpu]

    def _made(self, value: str, machine: str, host: str) -> list[str]:
        """Note a new value. Gives the other hosts that it must be sent to."""
        self._origins[value] = host if value in self._tables.left_on_host else machine
        self._ends[value] = self.now[machine]
        others = set(map(self._reader_hosts.__getitem__, self._tables.readers[value]))
        others.discard(host)
        if destinations := sorted(others):
            self._unsent.setdefault(host, []).append((value, destinations))
        return destinations

    def _send(self, host: str) -> None:
        now, tables = self.now, self._tables
        for value, destinations in self._unsent.pop(host, ()):
            if self._origins[value] != host:
                self._bring(value, host)
            nbytes = tables.sizes[value]
            for destination in destinations:
                busy, delay = tables.message(host, destination, nbytes)
                if nbytes >= BULKY_MESSAGE_NBYTES:
                    now[host] = now[destination] = max(now[host], now[destination]) + busy
                    self._moved[destination].add(value)
                    self._segments.pop(destination, None)
                else:
                    now[host] += busy
                    self._arrivals[value, destination] = now[host] + delay, busy
        self._segments.pop(host, None)

    def _bring(self, value: str, machine: str) -> None:
        if value in self._moved[machine] or (origin := self._origins[value]) == machine:
            return
        host, now = self._hosts[machine], self.now
        if machine != host:
            self._bring(value, host)
            busy, delay = self._tables.copy(host, machine, self._tables.sizes[value])
            now[host] += busy
            now[machine] = max(now[machine], now[host] + delay)
        elif self._hosts[origin] == host:
            busy, delay = self._tables.copy(origin, host, self._tables.sizes[value])
            now[host] = max(now[host] + busy, self._ends[value] + delay)
            self._segments.pop(host, None)
        else:
            if (value, host) not in self._arrivals:
                self._send(self._hosts[origin])
            arrival, busy = self._arrivals.get((value, host), (0.0, 0.0))  # none if it was bulky
            now[host] = max(now[host], arrival) + busy
            self._segments.pop(host, None)
        self._moved[machine].add(value)


def _rounded(nbytes: int) -> int:
    """A size with only its leading bits, which keeps it on its side of any power of two.

    >>> _rounded(13), _rounded(1000), _rounded(2047)
    (13, 992, 1984)
    """
    dropped = max(nbytes.bit_length() - _SIZE_BITS, 0)
    return nbytes >> dropped << dropped
