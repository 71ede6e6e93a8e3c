"""A profile as SAGA's JSON, which holds only cost / speed and size / speed, and what that loses."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, permutations
from statistics import fmean
from typing import TYPE_CHECKING

from ape.costs import task_graph
from ape.costs.formats import documents, table_file
from ape.costs.table import CostTable
from ape.errors import InputError

if TYPE_CHECKING:
    from ape.costs.profile import Profile

_INSTANT = 1e300  # SAGA can't load the infinite speeds that it writes
_USUAL_NBYTES = 1 << 20  # to give links a speed when no data passes between nodes
_FITTING_ROUNDS = 20


@dataclass(frozen=True)
class FitError:
    """How far a table's times are from the profile's, as shares of the profile's."""

    mean: float
    worst: float
    impossible: int  # cases that can't happen, to which the table gives a time
    free: int  # cases that take no time, to which it gives some


@dataclass(frozen=True)
class SagaExport:
    """`text` is the file. `compute` and `transfers` say how far it is from the profile."""

    text: str
    compute: FitError
    transfers: FitError

    @property
    def losses(self) -> list[str]:
        return [
            *_in_words("node times", self.compute),
            *_in_words("transfer times", self.transfers),
            "launch times are left out, and so is moving the graph's inputs and outputs",
        ]

    def __repr__(self) -> str:
        return f"<SagaExport: {'; '.join(self.losses)}>"


def export(profile: "Profile") -> SagaExport:
    """The profile as SAGA's JSON, with the errors of that text as `CostTable.load` reads it."""
    sizes = task_graph.edge_nbytes(profile)
    costs, speeds = _fit_nodes(profile)
    graph = table_file.SagaGraph(
        [table_file.SagaTask(*task) for task in costs.items()],
        [table_file.SagaDependency(*edge, size) for edge, size in sizes.items()],
    )
    machines = [table_file.SagaMachine(*machine) for machine in speeds.items()]
    edge_times = {
        ends: _transfer_times(profile, *ends) for ends in permutations(profile.machines, 2)
    }
    links = [table_file.SagaLink(name, name, _INSTANT) for name in profile.machines]
    for a, b in combinations(profile.machines, 2):
        if speed := _fit_link(edge_times[a, b] + edge_times[b, a]):
            links.append(table_file.SagaLink(a, b, speed))
    saga = table_file.Saga(graph, table_file.SagaNetwork(machines, links))
    text = documents.encode(saga).decode()

    table = CostTable(*table_file.from_document(json.loads(text)))
    compute = (
        (table.compute_time(node, machine), profile.compute_time(node, machine))
        for node in profile.nodes
        for machine in profile.machines
    )
    transfers = (
        (table.transfer_time(nbytes, *ends), seconds)
        for ends, own in edge_times.items()
        for nbytes, seconds in own[: len(sizes)]
    )
    return SagaExport(text, _fit_error(compute), _fit_error(transfers))


def _fit_nodes(profile: "Profile") -> tuple[dict[str, float], dict[str, float]]:
    """Each node's cost and each machine's speed, by least squares on logarithms.

    Long nodes count most, or the many short ones would make a GPU look slow.
    """
    logs: dict[str, dict[str, float]] = {}
    for node in profile.nodes:
        times = {machine: profile.compute_time(node, machine) for machine in profile.machines}
        if min(times.values()) == math.inf:
            raise InputError(f"node {node!r} has no time on any machine, so it can't be exported")
        if known := {machine: math.log(t) for machine, t in times.items() if 0 < t < math.inf}:
            logs[node] = known
    weights = {node: math.exp(max(row.values())) for node, row in logs.items()}
    speeds = dict.fromkeys(profile.machines, 0.0)
    for _ in range(_FITTING_ROUNDS):
        costs = _log_costs(logs, speeds)
        for machine in speeds:
            if own := [node for node, row in logs.items() if machine in row]:
                gaps = [costs[node] - logs[node][machine] for node in own]
                speeds[machine] = fmean(gaps, [weights[node] for node in own])
    speeds = {machine: speed - speeds[profile.home] for machine, speed in speeds.items()}
    costs = _log_costs(logs, speeds)
    return (
        {node: math.exp(costs.get(node, -math.inf)) for node in profile.nodes},
        {machine: math.exp(speed) for machine, speed in speeds.items()},
    )


def _log_costs(
    logs: Mapping[str, Mapping[str, float]], speeds: Mapping[str, float]
) -> dict[str, float]:
    return {node: fmean([t + speeds[m] for m, t in row.items()]) for node, row in logs.items()}


def _transfer_times(profile: "Profile", source: str, destination: str) -> list[tuple[int, float]]:
    """The size of each edge, and its time between these machines."""
    edges = [[profile.value(v).nbytes for v in values] for values in profile.edges.values()]
    if not any(map(sum, edges)):
        edges.append([_USUAL_NBYTES])
    try:
        times = {n: profile.transfer_time(n, source, destination) for n in set().union(*edges)}
    except InputError:  # there is no route
        return [(sum(edge), math.inf) for edge in edges]
    return [(sum(edge), sum(times[nbytes] for nbytes in edge)) for edge in edges]


def _fit_link(edge_times: list[tuple[int, float]]) -> float:
    """The speed at which all the possible transfers take as long as they really do."""
    possible = [transfer for transfer in edge_times if transfer[1] < math.inf]
    if not possible:
        return 0.0
    nbytes, seconds = map(sum, zip(*possible, strict=True))
    return nbytes / seconds if seconds else _INSTANT


def _fit_error(pairs: Iterator[tuple[float, float]]) -> FitError:
    errors, impossible, free = [], 0, 0
    for fitted, real in pairs:
        if real == math.inf:
            impossible += fitted < math.inf
        elif real:
            errors.append(abs(fitted - real) / real)
        else:
            free += fitted > 0
    return FitError(fmean(errors or [0]), max(errors, default=0.0), impossible, free)


def _in_words(subject: str, error: FitError) -> Iterator[str]:
    yield f"{subject} are off by {error.mean:,.0%} on average, and {error.worst:,.0%} at worst"
    if error.impossible:
        yield f"{subject} that are infinite look finite ({error.impossible:,} of them)"
    if error.free:
        yield f"{subject} that are zero look longer ({error.free:,} of them)"
