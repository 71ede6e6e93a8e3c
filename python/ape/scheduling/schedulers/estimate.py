"""A quick estimate of a placement's time, which decides what is worth lowering and simulating.

An estimate is never above the simulator's time: it takes the same steps in the same order, at their
least times, and leaves some waits out. So a placement whose estimate is above a known plan's time
can't beat that plan. No plan reports an estimate.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ape.cluster.topology import Topology
from ape.graph.routes import Ends
from ape.scheduling.lowering.steps import BULKY_COPY_NBYTES, BULKY_MESSAGE_NBYTES
from ape.scheduling.schedulers.least_times import LeastTimes
from ape.scheduling.simulation.cost_model import CostModel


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
        self.least = LeastTimes(cost_model, topology)
        self.args = {  # by node: each value that may have to move, and if it is read on the host
            node.name: [
                (value, position in node.gpu_host_inputs)
                for position, value in enumerate(node.inputs)
                if value not in staying
            ]
            for node in graph.nodes
        }
        self.leaves = [value for value in graph.leaves if value not in staying]
        self.results = [value for value in graph.results if value not in staying]
        self.readers: dict[str, list[str | None]] = defaultdict(list)  # None is the caller
        for name, args in self.args.items():
            for value, _ in args:
                self.readers[value].append(name)
        for value in self.results:
            self.readers[value].append(None)
        self.left_on_host = {n.outputs[i] for n in graph.nodes for i in n.gpu_host_outputs}
        self.sizes = {value: graph.nbytes(value) for value in self.readers}
        self.links = functools.cache(self._links)
        self.upload = functools.cache(self.least.upload)
        self.download = functools.cache(self.least.download)

    def estimate(
        self,
        placement: Mapping[str, str],
        sequence: Sequence[str],
        replay: bool,
        limit_seconds: float = math.inf,
    ) -> Estimate | None:
        """Gives None as soon as the call is sure to take longer than the limit.

        Raises `InputError` if no link can take a value to where it is needed.
        """
        clocks = Clocks(self, placement, replay)
        now, work_left = clocks.now, clocks.work_left
        for node in sequence:
            clocks.launch(node)
            if now[machine := placement[node]] + work_left[machine] > limit_seconds:
                return None
        return Estimate(clocks.finish(), placement, sequence, replay)

    def loads(self, placement: Mapping[str, str], replay: bool) -> dict[str, float]:
        """The least time that each machine spends on its nodes, in any order."""
        loads = dict.fromkeys(self.topology.hosts, 0.0)
        seconds = {m: self.least.running(m, replay) for m in set(placement.values())}
        for node, machine in placement.items():
            loads[machine] += seconds[machine][node]
        return loads

    def _links(self, source: str, destinations: frozenset[str]) -> list[Ends]:
        """The links that take a value from one host to others, in the order of its messages."""
        hops = {
            ends: (hop, ends[1])
            for destination in destinations
            for hop, ends in enumerate(self.topology.routes.between(source, destination))
        }
        return sorted(hops, key=hops.__getitem__)


class Clocks:
    """Each machine's clock, as nodes are launched one by one. Transfers follow `StepOrder`.

    `now` has the time at which each machine is next free, and `work_left` the least time of its
    nodes that have yet to be launched.
    """

    def __init__(self, estimator: Estimator, placement: Mapping[str, str], replay: bool) -> None:
        self._tables, self._placement, self._replay = estimator, placement, replay
        self._hosts, self._home = estimator.topology.hosts, estimator.topology.home
        self._nodes, self._least = estimator.cost_model.graph.by_name, estimator.least
        self._seconds = {m: self._least.running(m, replay) for m in set(placement.values())}
        self._reader_hosts = {None: self._home} | {n: self._hosts[m] for n, m in placement.items()}
        self.now = dict.fromkeys(self._hosts, 0.0)
        self.now[self._home] = estimator.cost_model.checking_seconds(self._home)
        self.work_left = estimator.loads(placement, replay)
        self._origins: dict[str, str] = {}
        self._ends: dict[str, float] = {}  # when each value was made
        self._moved: dict[str, set[str]] = {machine: set() for machine in self._hosts}
        self._unsent: dict[str, list[Ends]] = {}  # by value
        self._outboxes: dict[str, list[str]] = {}  # by host: what its latest node must send
        self._arrivals: dict[tuple[str, str], tuple[float, float]] = {}  # and the receiver's time
        self._segments: dict[str, str] = {}  # by host: the GPU of the CUDA graph being gathered
        self._relocated: set[str] = set()  # made by eager launches, so no CUDA graph can read them
        for value in estimator.leaves:
            self._made(value, self._home, self._home)
        self._send(self._outboxes.pop(self._home, ()))

    def launch(self, node: str) -> list[str]:
        """Gives the hosts that must take a bulky message before the node's host can go on."""
        machine, tables, origins = self._placement[node], self._tables, self._origins
        host, args, now = self._hosts[machine], tables.args[node], self.now
        if unsent := self._unsent:
            due = self._outboxes.pop(host, [])
            for value, _ in args:
                if value in unsent:
                    due.append(value)
            if due:
                self._send(due)
        downloaded = 0.0
        for value, on_host in args:
            if origins[value] != (target := host if on_host else machine):
                downloaded = max(downloaded, self._bring(value, target))
        if downloaded > now[host]:
            now[host] = downloaded
        seconds = self._seconds[machine][node]
        self.work_left[machine] -= seconds
        if machine == host:
            now[host] += seconds
            self._segments.pop(host, None)
        else:
            self._launch_on_gpu(node, machine, host)
        receivers: list[str] = []
        for value in self._nodes[node].outputs:
            if self._made(value, machine, host) and tables.sizes[value] >= BULKY_MESSAGE_NBYTES:
                receivers += [destination for _, destination in unsent[value]]
        return receivers

    def finish(self) -> float:
        """The call's time, once every node has been launched."""
        self._send(self._unsent)
        downloads = [self._bring(value, self._home) for value in self._tables.results]
        return max([*self.now.values(), *downloads])

    def _launch_on_gpu(self, node: str, gpu: str, host: str) -> None:
        now, cost_model = self.now, self._tables.cost_model
        cost = cost_model.costs[gpu][node]
        if self._replay and cost.replayable and not self._reads_relocated(node, gpu):
            seconds = cost_model.replayed(node, gpu)
            if seconds and self._segments.get(host) != gpu:
                self._segments[host] = gpu
                now[host] += self._least.replaying(gpu)
                seconds += cost_model.overheads[gpu].replay_seconds
            now[gpu] = max(now[gpu], now[host]) + seconds
            return
        self._segments.pop(host, None)
        self._relocated.update(self._nodes[node].outputs)
        now[gpu] = max(now[gpu], now[host]) + self._least.eager(node, gpu)
        now[host] = now[gpu] if cost.waits else now[host] + self._least.launching(node, gpu)

    def _reads_relocated(self, node: str, gpu: str) -> bool:
        return bool(self._relocated) and any(
            value in self._relocated and not on_host and self._origins[value] == gpu
            for value, on_host in self._tables.args[node]
        )

    def _made(self, value: str, machine: str, host: str) -> bool:
        """Note a new value, and say whether it must be sent to other hosts."""
        self._origins[value] = host if value in self._tables.left_on_host else machine
        self._ends[value] = self.now[machine]
        reader_hosts, readers = self._reader_hosts, self._tables.readers[value]
        for reader in readers:
            if reader_hosts[reader] != host:
                destinations = frozenset(map(reader_hosts.__getitem__, readers))
                self._unsent[value] = self._tables.links(host, destinations)
                self._outboxes.setdefault(host, []).append(value)
                return True
        return False

    def _send(self, values: Iterable[str]) -> None:
        now, segments = self.now, self._segments
        for value in sorted(values):
            for ends in self._unsent.pop(value, ()):
                source, destination = ends
                if self._origins[value] != source:
                    downloaded = self._bring(value, source)
                    now[source] = max(now[source], downloaded)
                bulky, busy, wire, latency = self._least.message(ends, self._tables.sizes[value])
                segments.pop(source, None)
                if bulky:
                    now[source] = now[destination] = max(now[source], now[destination]) + wire
                    self._moved[destination].add(value)
                    segments.pop(destination, None)
                else:
                    now[source] += busy
                    self._arrivals[value, destination] = now[source] + wire + latency, busy

    def _bring(self, value: str, machine: str) -> float:
        """Move a value to a machine. For a download, gives the time until which the host must wait.

        That wait is left to the caller, since it comes after a step's other transfers.
        """
        if value in self._moved[machine] or (origin := self._origins[value]) == machine:
            return 0.0
        self._moved[machine].add(value)
        host, now, nbytes = self._hosts[machine], self.now, self._tables.sizes[value]
        if machine != host:
            downloaded = self._bring(value, host)
            busy, delay = self._tables.upload(machine, nbytes)
            now[host] = max(now[host], downloaded) + busy
            if nbytes >= BULKY_COPY_NBYTES:
                self._segments.pop(host, None)
            if host not in self._segments:  # or the upload goes before the whole CUDA graph
                now[machine] = max(now[machine], now[host] + delay)
            return 0.0
        self._segments.pop(host, None)
        if self._hosts[origin] == host:
            return self._ends[value] + self._tables.download(origin, nbytes)
        arrival, busy = self._arrivals[value, host]
        now[host] = max(now[host], arrival) + busy
        return 0.0
