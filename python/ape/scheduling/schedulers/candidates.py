"""Pricing placements of a profiled graph, and making a plan of the one that is chosen."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ape.cluster.topology import Topology
from ape.costs.profile import Profile
from ape.errors import InputError
from ape.graph.fingerprint import digest, graph_fingerprint
from ape.scheduling.lowering.routines import lower
from ape.scheduling.lowering.steps import Routine
from ape.scheduling.plan import (
    FORMAT,
    VERSION,
    Execution,
    Plan,
    ScheduledNode,
    Transfer,
    planned_machine,
)
from ape.scheduling.schedulers import orders
from ape.scheduling.simulation.cost_model import CostModel
from ape.scheduling.simulation.memory import most_possible, peak_nbytes
from ape.scheduling.simulation.simulator import SimulationResult, prediction_interval, simulate

Placement = Mapping[str, str]

_DOUBTFUL_SHARE = 0.1  # of the time, in nodes whose measurements carry warnings


@dataclass(frozen=True, eq=False)
class Candidate:
    placement: Placement
    sequence: Sequence[str]
    replay: bool
    routines: Mapping[str, Routine]
    simulation: SimulationResult
    excess: Mapping[str, int]  # the bytes by which it passes each cap that it passes

    @property
    def rank(self) -> tuple[int, float]:
        return sum(self.excess.values()), self.simulation.seconds


class Planner:
    """`replay` is None if both ways of launching are open. `caps` are bytes, by machine."""

    def __init__(self, profile: Profile, caps: Mapping[str, int], replay: bool | None) -> None:
        self.profile, self.cost_model = profile, CostModel(profile)
        # Following memory takes time, and no placement comes near most caps.
        most = most_possible(self.cost_model)
        self.caps = {name: cap for name, cap in caps.items() if cap < most}
        self.graph, self.nodes = profile.record.graph, profile.nodes
        machines = profile.record.machines
        hosts = {name: machines[name].host or name for name in (profile.home, *machines)}
        links = {ends: link.type for ends, link in profile.links.items() if link.points}
        self.topology = Topology(hosts, links)
        self._gpus_first = (*self.topology.gpus, *self.topology.cpus)
        self.modes = (True, False) if replay is None else (replay,)
        self._priced: dict[object, Candidate] = {}
        self.parents: dict[str, list[str]] = {node: [] for node in self.nodes}
        self.children: dict[str, list[str]] = {node: [] for node in self.nodes}
        for parent, child in profile.edges:
            self.parents[child].append(parent)
            self.children[parent].append(child)

    def price(self, placement: Placement, sequence: Sequence[str], replay: bool) -> Candidate:
        """Raises `InputError` if no link can take a value to where it is needed."""
        key = tuple(map(placement.__getitem__, self.nodes)), tuple(sequence), replay
        if key not in self._priced:
            self._priced[key] = self._price(placement, sequence, replay)
        return self._priced[key]

    def _price(self, placement: Placement, sequence: Sequence[str], replay: bool) -> Candidate:
        costs = self.cost_model.costs
        replayable = {n for n, m in placement.items() if costs[m][n].replayable} if replay else ()
        routines = lower(self.graph, self.topology, placement, sequence, replayable)
        peaks = peak_nbytes(self.cost_model, routines) if self.caps else {}
        excess = {name: peaks[name] - cap for name, cap in self.caps.items() if peaks[name] > cap}
        simulation = simulate(self.cost_model, routines)
        return Candidate(placement, sequence, bool(replayable), routines, simulation, excess)

    def ways(self, placement: Placement, sequence: Sequence[str] | None = None) -> list[Candidate]:
        """With each way of launching that is open, and in a few orders if none is given."""
        machines = set(placement.values())
        tried = [self.nodes if sequence is None else sequence]
        if sequence is None and len(machines) > 1:
            tried.append(self.machine_by_machine(placement))
        modes = self.modes if machines & set(self.topology.gpus) else (False,)
        return [self.price(placement, order, replay) for order in tried for replay in modes]

    def machine_by_machine(self, placement: Placement) -> list[str]:
        return orders.machine_by_machine(self.parents, placement, self._gpus_first)

    def interleavings(self, placement: Placement, sequence: Sequence[str]) -> list[list[str]]:
        """A few orders in which each machine's own nodes come as they do in `sequence`."""
        parents, last = {node: [*own] for node, own in self.parents.items()}, dict[str, str]()
        for node in sequence:
            if (machine := placement[node]) in last:
                parents[node].append(last[machine])
            last[machine] = node
        costs = self.cost_model.costs
        return [
            orders.nearest_to_the_graphs(parents),
            orders.machine_by_machine(parents, placement, self._gpus_first),
            orders.by_earliest_start(parents, lambda node: costs[placement[node]][node].seconds),
        ]

    def all_on(self, machine: str, able: Mapping[str, Sequence[str]]) -> Placement:
        """What can't go there goes to its host, or else wherever it can."""
        host = self.topology.host_of(machine)
        return {
            node: machine if machine in own else host if host in own else own[0]
            for node, own in able.items()
        }

    @cached_property
    def able(self) -> dict[str, list[str]]:
        costs = self.cost_model.costs
        return {
            node: [m for m in self.topology.hosts if costs[m][node].seconds < math.inf]
            for node in self.nodes
        }

    @cached_property
    def alternatives(self) -> dict[str, float]:
        """Each machine that can take any of the nodes, with all that it can. No pins or caps."""
        found = {}
        for machine in self.topology.hosts:
            placement = self.all_on(machine, self.able)
            if machine in placement.values():
                with contextlib.suppress(InputError):
                    found[machine] = min(way.simulation.seconds for way in self.ways(placement))
        return found

    def plan(self, chosen: Candidate, method: str, bound: float | None = None) -> Plan:
        order: dict[str, list[ScheduledNode]] = {machine: [] for machine in self.profile.machines}
        for node in chosen.sequence:
            order[chosen.placement[node]].append(
                ScheduledNode(node, *chosen.simulation.nodes[node])
            )
        record = self.profile.record
        return Plan(
            format=FORMAT,
            version=VERSION,
            method=method,
            costs_fingerprint=digest((record.created, record.costs)),
            order={machine: tuple(stints) for machine, stints in order.items()},
            transfers=tuple(sorted(self._transfers(chosen), key=lambda transfer: transfer.start)),
            alternatives=self.alternatives,
            bound=bound,
            execution=self._execution(chosen),
        )

    def _execution(self, chosen: Candidate) -> Execution:
        graph, costs, gpus = self.graph, self.cost_model.costs, set(self.topology.gpus)
        on_gpus = {n: costs[m][n] for n, m in chosen.placement.items() if m in gpus}
        machines = {name: planned_machine(m) for name, m in self.profile.record.machines.items()}
        return Execution(
            seconds=chosen.simulation.seconds,
            interval=prediction_interval(self.cost_model, chosen.routines),
            limit=chosen.simulation.limit,
            graph=graph.name,
            graph_fingerprint=graph_fingerprint(graph),
            inputs={name: graph.values[name] for name in graph.inputs},
            home=self.profile.home,
            machines=machines,
            links=tuple(self.topology.network),
            cpu_runner=self.profile.record.cpu_runner,
            sequence=tuple(chosen.sequence),
            replay=chosen.replay,
            never_replayed=tuple(node for node, cost in on_gpus.items() if not cost.replayable),
            peak_nbytes=peak_nbytes(self.cost_model, chosen.routines),
            warnings=tuple(self._doubts(chosen)),
        )

    def _transfers(self, chosen: Candidate) -> Iterator[Transfer]:
        nodes = {node.name: node for node in self.graph.nodes}
        makers = {value: node.name for node in self.graph.nodes for value in node.outputs}
        users = defaultdict(list)
        for name in chosen.sequence:
            for value in nodes[name].inputs:
                users[value].append(name)
        for (source, destination), interval in chosen.simulation.transfers.items():
            value, ends = source.value, (source.machine, destination.machine)
            beyond = [user for user in users[value] if chosen.placement[user] != source.machine]
            there = (user for user in beyond if chosen.placement[user] == destination.machine)
            consumer = next(there, "" if value in self.graph.results else (*beyond, "")[0])
            nbytes = self.graph.nbytes(value)
            yield Transfer(makers.get(value, ""), consumer, *ends, *interval, value, nbytes)

    def _doubts(self, chosen: Candidate) -> Iterator[str]:
        for machine in sorted(
            set(chosen.placement.values()) - self.profile.record.overheads.keys()
        ):
            yield f"The profile has no overheads for {machine}, so the prediction is too low."
        doubtful = Counter[str]()
        for node, machine in chosen.placement.items():
            cost = self.cost_model.costs[machine][node]
            if "mismatch" in cost.flags:
                yield f"When it was profiled, {node} gave another result on {machine}."
            if "noisy" in cost.flags:
                doubtful[node] = round(cost.seconds * 1e9)
        if doubtful.total() * 1e-9 > _DOUBTFUL_SHARE * chosen.simulation.seconds:
            worst = ", ".join(node for node, _ in doubtful.most_common(3))
            yield f"Much of the time is in nodes whose measurements were noisy, such as {worst}."
