"""Making a `Plan` of the candidate that a scheduler chose."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ape.costs.formats.profile_file import ProfileRecord, packed
from ape.errors import InputError
from ape.graph.fingerprint import digest, graph_fingerprint
from ape.graph.routes import Ends
from ape.scheduling.modules import streamed_paths, weight_machines
from ape.scheduling.plan import (
    FORMAT,
    VERSION,
    Execution,
    Pipeline,
    Plan,
    ScheduledNode,
    Transfer,
    planned_machine,
)
from ape.scheduling.schedulers.candidates import Candidate, Planner
from ape.scheduling.schedulers.plan_warnings import plan_warnings, streaming_warnings
from ape.scheduling.simulation.simulator import prediction_interval


def plan_of(
    planner: Planner,
    chosen: Candidate,
    method: str,
    bound: float | None = None,
    warnings: Sequence[str] = (),
) -> Plan:
    order: dict[str, list[ScheduledNode]] = {machine: [] for machine in planner.profile.machines}
    for node in chosen.sequence:
        order[chosen.placement[node]].append(ScheduledNode(node, *chosen.simulation.nodes[node]))
    record = planner.profile.record
    return Plan(
        format=FORMAT,
        version=VERSION,
        method=method,
        costs_fingerprint=_fingerprint(record),
        order={machine: tuple(own) for machine, own in order.items()},
        transfers=tuple(sorted(_transfers(planner, chosen), key=lambda transfer: transfer.start)),
        alternatives={name: each.seconds for name, each in planner.alternatives.items()},
        bound=bound,
        execution=_execution(planner, chosen, warnings),
    )


def _execution(planner: Planner, chosen: Candidate, warnings: Sequence[str]) -> Execution:
    graph, costs, gpus = planner.graph, planner.cost_model.costs, set(planner.topology.gpus)
    on_gpus = {n: costs[m][n] for n, m in chosen.placement.items() if m in gpus}
    machines = {name: planned_machine(m) for name, m in planner.profile.record.machines.items()}
    weights = weight_machines(graph, chosen.placement)
    return Execution(
        seconds=chosen.simulation.seconds,
        interval=prediction_interval(planner.cost_model, chosen.routines),
        limit=chosen.simulation.limit,
        graph=graph.name,
        graph_fingerprint=graph_fingerprint(graph),
        settings=graph.settings,
        inputs={name: graph.values[name] for name in graph.inputs},
        home=planner.profile.home,
        machines=machines,
        links=_links_for(planner, chosen),
        cpu_runner=planner.profile.record.cpu_runner,
        sequence=tuple(chosen.sequence),
        replay=chosen.replay,
        never_replayed=tuple(node for node, cost in on_gpus.items() if not cost.replayable),
        peak_nbytes=chosen.peak_in_map if planner.is_for_throughput else chosen.peak_nbytes,
        warnings=(
            *plan_warnings(
                planner.profile, planner.cost_model, chosen.placement, chosen.simulation
            ),
            *streaming_warnings(planner.profile, chosen),
            *warnings,
        ),
        weights=weights,
        streaming=chosen.streaming,
        streamed_weights=streamed_paths(graph, weights, chosen.streaming),
        pipeline=_pipeline(chosen) if planner.is_for_throughput else None,
    )


def _links_for(planner: Planner, chosen: Candidate) -> tuple[Ends, ...]:
    """Those that the plan lists. Of networks, and between GPUs, it has only what it needs."""
    topology = planner.topology
    needed = {(a.machine, b.machine) for a, b in chosen.simulation.transfers}
    if not planner.profile.record.networks:
        needed |= topology.network.keys() - topology.peer_links
    for routine in chosen.routines.values():
        for machine in {slot.machine for slot in routine.resident}:
            with contextlib.suppress(InputError):  # state may live where no link leads
                needed.update(topology.routes.between(topology.home, machine))
    return tuple(ends for ends in topology.network if ends in needed)


def _transfers(planner: Planner, chosen: Candidate) -> Iterator[Transfer]:
    nodes, producers = planner.graph.by_name, planner.graph.producers
    results = set(planner.graph.results)
    users = defaultdict(list)
    for name in chosen.sequence:
        for value in nodes[name].inputs:
            users[value].append(name)
    for (source, destination), interval in chosen.simulation.transfers.items():
        value, ends = source.value, (source.machine, destination.machine)
        beyond = [user for user in users[value] if chosen.placement[user] != source.machine]
        there = (user for user in beyond if chosen.placement[user] == destination.machine)
        consumer = next(there, "" if value in results else (*beyond, "")[0])
        producer = producers[value].name if value in producers else ""
        yield Transfer(producer, consumer, *ends, *interval, value, planner.graph.nbytes(value))


def _fingerprint(record: ProfileRecord) -> str:
    """A hash of the costs, and of the links if they were composed."""
    if record.networks or any(link.origin != "measured" for link in record.links):
        return digest((record.created, packed(record).costs, record.links, record.networks))
    return digest((record.created, record.costs))


def _pipeline(chosen: Candidate) -> Pipeline:
    return Pipeline(
        **chosen.steady_state._asdict(),
        last_host=chosen.last_host,
        overlaps_copies=chosen.overlapped is not None,
    )
