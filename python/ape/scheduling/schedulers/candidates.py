"""Pricing placements of a profiled graph."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ape.cluster.topology import Topology
from ape.costs.profile import Profile
from ape.costs.uncached_weights import most_delays
from ape.costs.uncertainty import ON_HOST
from ape.errors import InputError
from ape.scheduling.lowering.overlapping import (
    OverlappedCopies,
    can_overlap_copies,
    overlapped_copies,
)
from ape.scheduling.lowering.prefetching import Streaming
from ape.scheduling.lowering.routines import add_frees, lower_without_frees
from ape.scheduling.lowering.steps import Launch
from ape.scheduling.schedulers import orders
from ape.scheduling.schedulers.constraints import Eligible as Eligible
from ape.scheduling.schedulers.constraints import Groups
from ape.scheduling.schedulers.large_clusters import first_alike
from ape.scheduling.schedulers.lower_bounds import LowerBounds
from ape.scheduling.simulation.cost_model import CostModel
from ape.scheduling.simulation.memory import (
    most_possible,
    overlap_nbytes,
    peak_nbytes,
    pipeline_nbytes,
)
from ape.scheduling.simulation.pipeline import SteadyState, overlapped_state, steady_state
from ape.scheduling.simulation.simulator import SimulationResult, simulate

Placement = Mapping[str, str]

_LARGE_GRAPH_NODES = 2_000
_LARGE_CLUSTER_MACHINES = 24


class Alternative(NamedTuple):
    """A single machine's predicted time, and the order and way of launching that give it."""

    seconds: float
    sequence: Sequence[str]
    replay: bool


class Candidate:
    """A placement and an order, lowered to steps. Time and memory are predicted on first use."""

    def __init__(
        self,
        planner: "Planner",
        placement: Placement,
        sequence: Sequence[str],
        replay: bool,
        streaming: Mapping[str, Streaming] | None = None,
    ) -> None:
        self._planner, self.placement, self.sequence = planner, placement, sequence
        self.streaming = dict(streaming or {})
        costs = planner.cost_model.costs
        replayable = {n for n, m in placement.items() if costs[m][n].replayable} if replay else ()
        self.replay = bool(replayable)
        topology = planner.topology
        overlaps = planner.is_for_throughput and sequence
        self.last_host = topology.host_of(placement[sequence[-1]]) if overlaps else topology.home
        self.routines = lower_without_frees(
            planner.graph, topology, placement, sequence, replayable, self.last_host, streaming
        )

    def with_streaming(self, gpu: str, streaming: Streaming) -> "Candidate":
        streamed = self.streaming | {gpu: streaming}
        return Candidate(self._planner, self.placement, self.sequence, self.replay, streamed)

    @cached_property
    def simulation(self) -> SimulationResult:
        return simulate(self._planner.cost_model, self.routines)

    @cached_property
    def uncached_seconds(self) -> float:
        """The most by which a call may pass its prediction, as CPUs read weights from memory."""
        model, cpus = self._planner.cost_model, self._planner.topology.cpus
        costs = (
            {node: model.costs[cpu][node] for node, own in self.placement.items() if own == cpu}
            for cpu in set(self.placement.values()).intersection(cpus)
        )
        return math.fsum(delay for own in costs for delay in most_delays(model.graph, own).values())

    @cached_property
    def steady_state(self) -> SteadyState:
        model = self._planner.cost_model
        return self.overlapped or steady_state(model, self.routines, self.last_host)

    @cached_property
    def overlapped(self) -> SteadyState | None:
        """With one GPU's copies beside its kernels, if that fits and is clearly quicker."""
        planner, copies = self._planner, self._overlapped_copies
        if copies is None or self._excess_of(self._peak_with(copies)):
            return None
        found = overlapped_state(planner.cost_model, self.routines[planner.topology.home], copies)
        return found if found.period_seconds * (1 + ON_HOST) < self.simulation.seconds else None

    @cached_property
    def peak_in_map(self) -> dict[str, int]:
        copies = self._overlapped_copies
        return self._peak_with(copies) if copies and self.overlapped else self.peak_nbytes

    @cached_property
    def _overlapped_copies(self) -> OverlappedCopies | None:
        graph, topology = self._planner.graph, self._planner.topology
        if not can_overlap_copies(graph, topology, self.placement):
            return None
        copies = overlapped_copies(self.routines[topology.home].steps, topology.home, graph.fed)
        return copies if any(copy.bulky for own in copies for copy in own) else None

    def _peak_with(self, copies: OverlappedCopies) -> dict[str, int]:
        more = overlap_nbytes(self._planner.cost_model, copies)
        return {machine: nbytes + more[machine] for machine, nbytes in self.peak_nbytes.items()}

    @cached_property
    def peak_nbytes(self) -> dict[str, int]:
        """Of a call; or under a plan for throughput on several hosts, of the calls in flight."""
        planner, model = self._planner, self._planner.cost_model
        peaks = peak_nbytes(model, add_frees(self.routines, planner.graph, self.last_host))
        if not planner.is_for_throughput:
            return peaks
        more = pipeline_nbytes(model, self.routines, self.last_host)
        return {machine: nbytes + more[machine] for machine, nbytes in peaks.items()}

    @cached_property
    def excess(self) -> dict[str, int]:
        """The bytes by which each machine passes its cap, for those that do."""
        return self._excess_of(self.peak_nbytes) if self._planner.caps else {}

    def _excess_of(self, peaks: Mapping[str, int]) -> dict[str, int]:
        over = {name: peaks[name] - cap for name, cap in self._planner.caps.items()}
        return {name: nbytes for name, nbytes in over.items() if nbytes > 0}

    @property
    def total_excess(self) -> int:
        return sum(self.excess.values())

    @property
    def rank(self) -> tuple[int, float]:
        """What candidates are sorted by: the nearest to fitting first, then the quickest."""
        if self._planner.is_for_throughput:
            return self.total_excess, self.steady_state.period_seconds
        return self.total_excess, self.simulation.seconds

    @property
    def step_count(self) -> int:
        """The launches, and a step at each end of every transfer."""
        steps = (step for routine in self.routines.values() for step in routine.steps)
        return len(self.sequence) + sum(not isinstance(step, Launch) for step in steps)


class Planner:
    """Makes candidates for one profile.

    `caps` are bytes by machine, in place of its measured memory. `replay` says whether GPU nodes
    run as CUDA graphs, and is None if either way will do. `groups` holds what a search
    must keep together, which is nothing until it is set. With `may_stream`, a GPU's weights may
    stay on its host.
    """

    def __init__(
        self,
        profile: Profile,
        caps: Mapping[str, int],
        replay: bool | None,
        is_for_throughput: bool = False,
        may_stream: bool = False,
    ) -> None:
        self.is_for_throughput, self.may_stream = is_for_throughput, may_stream
        self.groups = Groups()
        self.profile, self.cost_model = profile, CostModel(profile)
        self.graph, self.nodes = profile.record.graph, profile.nodes
        self.topology = _topology(profile, caps)
        self.machines = list(self.topology.hosts)
        # Predicting memory takes time, and no placement comes near most caps.
        most = most_possible(self.cost_model)
        self.caps = {name: cap for name, cap in self.topology.memory_nbytes.items() if cap < most}
        self.is_large = len(self.nodes) > _LARGE_GRAPH_NODES
        self.is_large_cluster = len(self.machines) > _LARGE_CLUSTER_MACHINES
        self.modes = (True, False) if replay is None else (replay,)

    def for_latency(self) -> "Planner":
        replay = self.modes[0] if len(self.modes) == 1 else None
        planner = Planner(self.profile, self.topology.memory_nbytes, replay, False, self.may_stream)
        planner.groups = self.groups
        return planner

    def candidate(self, placement: Placement, sequence: Sequence[str], replay: bool) -> Candidate:
        """Lowers the placement. Raises `InputError` if no link leads to where a value is needed."""
        return Candidate(self, placement, sequence, replay)

    def candidates(
        self, placement: Placement, sequence: Sequence[str] | None = None
    ) -> Iterator[Candidate]:
        """The placement with and without CUDA graphs, and in a few orders if none is given."""
        for order in self.orders_for(placement) if sequence is None else [sequence]:
            for replay in self.modes_for(placement):
                yield self.candidate(placement, order, replay)

    def _likeliest(self, placement: Placement) -> Iterable[Candidate]:
        """The placement's candidates or, on a large graph, the one with the longest CUDA graphs."""
        if not self.is_large:
            return self.candidates(placement)
        sequence, replay = self.orders_for(placement)[-1], self.modes_for(placement)[0]
        return [self.candidate(placement, sequence, replay)]

    def modes_for(self, placement: Placement) -> tuple[bool, ...]:
        """The values of `replay` that are worth trying."""
        return (False,) if set(placement.values()).isdisjoint(self.topology.gpus) else self.modes

    def orders_for(self, placement: Placement) -> list[list[str]]:
        """The graph's own order, and one that changes machine seldom if that differs."""
        if (
            len(set(placement.values())) < 2
            or (other := self.machine_by_machine(placement)) == self.nodes
        ):
            return [self.nodes]
        return [self.nodes, other]

    def machine_by_machine(
        self, placement: Placement, parents: orders.Parents | None = None
    ) -> list[str]:
        used = set(placement.values())
        gpus_first = filter(used.__contains__, (*self.topology.gpus, *self.topology.cpus))
        return orders.machine_by_machine(parents or self.graph.parents, placement, gpus_first)

    def interleavings(self, placement: Placement, sequence: Sequence[str]) -> list[list[str]]:
        """A few orders in which each machine's own nodes come as they do in `sequence`."""
        parents, last = {node: [*own] for node, own in self.graph.parents.items()}, dict[str, str]()
        for node in sequence:
            if (machine := placement[node]) in last:
                parents[node].append(last[machine])
            last[machine] = node
        costs = self.cost_model.costs
        return [
            orders.nearest_to_listed(parents),
            self.machine_by_machine(placement, parents),
            orders.by_earliest_start(parents, lambda node: costs[placement[node]][node].seconds),
        ]

    def all_on(self, machine: str, eligible: Eligible) -> Placement:
        """Every node on the machine. One that can't run there goes to its host, or elsewhere."""
        host = self.topology.host_of(machine)
        lists = {id(own): own for own in eligible.values()}  # nodes of one signature share theirs
        chosen = {
            key: machine if machine in own else host if host in own else own[0]
            for key, own in lists.items()
        }
        return {node: chosen[id(own)] for node, own in eligible.items()}

    @cached_property
    def first_alike(self) -> dict[str, str]:
        """For each machine, the one that a search tries alone in its place."""
        if not self.is_large_cluster:
            return {machine: machine for machine in self.machines}
        return first_alike(self.cost_model, self.topology)

    @cached_property
    def eligible(self) -> dict[str, list[str]]:
        costs = self.profile.record.costs
        by_signature = {
            signature: [m for m in self.machines if costs[m][signature].seconds < math.inf]
            for signature in {node.signature for node in self.graph.nodes}
        }
        return {node.name: by_signature[node.signature] for node in self.graph.nodes}

    @cached_property
    def lower_bounds(self) -> LowerBounds:
        return LowerBounds(self.cost_model, self.topology)

    @cached_property
    def alternatives(self) -> dict[str, Alternative]:
        """By machine, the time if it takes every node that it can. Pins and caps are ignored.

        In a large cluster, one of each kind of machine stands for the rest.
        """
        found = {}
        for machine in dict.fromkeys(self.first_alike.values()):
            placement = self.all_on(machine, self.eligible)
            if machine in placement.values():
                with contextlib.suppress(InputError):
                    best = min(self._likeliest(placement), key=lambda each: each.simulation.seconds)
                    found[machine] = Alternative(
                        best.simulation.seconds, best.sequence, best.replay
                    )
        return found


def _topology(profile: Profile, caps: Mapping[str, int]) -> Topology:
    """The profile's machines with its home first, and the links that could be measured."""
    machines = profile.record.machines
    memory = {
        name: int(machine.hardware["memory_nbytes"])
        for name, machine in machines.items()
        if "memory_nbytes" in machine.hardware
    }
    return Topology(
        {name: machines[name].host or name for name in (profile.home, *machines)},
        {ends: link.type for ends, link in profile.links.items() if link.points},
        {**memory, **caps},
    )
