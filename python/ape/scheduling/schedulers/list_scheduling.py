"""Choosing an order for a placed graph's nodes, by following each machine's clock."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ape.scheduling.schedulers.lower_bounds import LowerBound, LowerBounds

_LONGEST_WAIT = 0.5  # for a sender, as a share of the time of the node that is held back


class ListScheduler:
    """A machine that becomes free launches the first of its ready nodes in `priorities`.

    `sequence` has the nodes that have been launched.
    """

    def __init__(
        self,
        lower_bounds: LowerBounds,
        priorities: Sequence[str],
        placement: Mapping[str, str],
        replay: bool,
    ) -> None:
        graph, hosts = lower_bounds.cost_model.graph, lower_bounds.topology.hosts
        self._clocks, self.sequence = lower_bounds.clocks(placement, replay), list[str]()
        self._children, self._hosts, self._placement = graph.children, hosts, placement
        self._replay = replay
        self._priorities, self._ranks = priorities, {node: i for i, node in enumerate(priorities)}
        self._least = lower_bounds.least
        self._unfinished_parents = {node: len(own) for node, own in graph.parents.items()}
        self._ready: dict[str, list[int]] = {machine: [] for machine in hosts}  # heaps of ranks
        for rank, node in enumerate(priorities):
            if not self._unfinished_parents[node]:
                self._ready[placement[node]].append(rank)
        self._running: dict[str, str] = {}
        # By host: the machines whose latest nodes have a bulky message for it, with those nodes.
        self._senders: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._events = sorted((0.0, machine) for machine in hosts)  # a heap, of when each is free
        self._idle: set[str] = set()  # the machines that have no event

    def run(self, limit_seconds: float = math.inf) -> LowerBound | None:
        """The bound in the chosen order, or None once the call is sure to pass the limit."""
        while self._events:
            time, machine = heapq.heappop(self._events)
            if time >= self._free_at(machine):  # or a message has held it up meanwhile
                if time + self._clocks.seconds_left[machine] > limit_seconds:
                    return None
                self._finish(machine, time)
                if not self._ready[machine]:
                    self._idle.add(machine)
                    continue
                if self._senders[self._hosts[machine]]:
                    self._let_senders_go_first(machine)
                self._launch(machine)
            heapq.heappush(self._events, (self._free_at(machine), machine))
        return LowerBound(self._clocks.finish(), self._placement, self.sequence, self._replay)

    def _free_at(self, machine: str) -> float:
        now = self._clocks.now
        return max(now[machine], now[self._hosts[machine]])

    def _finish(self, machine: str, time: float) -> None:
        """End the machine's running node, and make ready the nodes that waited only for that."""
        if (node := self._running.pop(machine, None)) is None:
            return
        for child in self._children[node]:
            self._unfinished_parents[child] -= 1
            if not self._unfinished_parents[child]:
                there = self._placement[child]
                heapq.heappush(self._ready[there], self._ranks[child])
                if there in self._idle:
                    self._idle.remove(there)
                    heapq.heappush(self._events, (time, there))

    def _launch(self, machine: str) -> None:
        node = self._running[machine] = self._priorities[heapq.heappop(self._ready[machine])]
        self.sequence.append(node)
        for receiver in self._clocks.launch(node):
            self._senders[receiver].append((machine, node))

    def _let_senders_go_first(self, receiver: str) -> None:
        """Launch the next node of each sender that will soon be free, which sends its messages.

        A host can't take a bulky message while it runs a node, and the sender waits meanwhile.
        """
        queue = [receiver]
        for machine in queue:
            host, next_node = self._hosts[machine], self._priorities[self._ready[machine][0]]
            seconds = self._least.running(machine, self._replay)[next_node]
            soon = self._free_at(machine) + _LONGEST_WAIT * seconds
            senders, self._senders[host] = self._senders[host], []
            for sender, node in senders:
                if self._running.get(sender) != node:
                    continue
                if (free := self._free_at(sender)) > soon:
                    self._senders[host].append((sender, node))
                    continue
                self._finish(sender, free)
                if self._ready[sender]:
                    queue.append(sender)
        for machine in reversed(queue[1:]):
            self._launch(machine)
