"""Costs as SAGA's JSON, which holds only cost / speed and size / speed, and what that loses."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from statistics import fmean
from typing import Protocol, TypeVar

from ape.costs.formats import documents, table_file
from ape.errors import InputError
from ape.graph.routes import Ends

R = TypeVar("R", bound=Hashable)
EdgeTimes = Sequence[tuple[float, float]]  # each edge's size, and its time between two machines

_INSTANT = 1e300  # SAGA can't load the infinite speeds that it writes
_FITTING_ROUNDS = 20


class HasNodeTimes(Protocol):
    """What a profile and a cost table have in common."""

    @property
    def nodes(self) -> list[str]: ...

    @property
    def machines(self) -> list[str]: ...

    def compute_time(self, node: str, machine: str) -> float: ...


@dataclass(frozen=True)
class FitError:
    """How far SAGA's times are from the real ones, as shares of those."""

    mean: float
    worst: float
    impossible: int  # cases that can't happen, to which the table gives a time
    free: int  # cases that take no time, to which it gives some


@dataclass(frozen=True)
class SagaExport:
    """`text` is the file. `compute` and `transfers` say how far it is from the source."""

    text: str
    compute: FitError
    transfers: FitError
    left_out: tuple[str, ...] = ()

    @property
    def losses(self) -> list[str]:
        return [
            *in_words("node times", self.compute),
            *in_words("transfer times", self.transfers),
            *self.left_out,
        ]

    def __repr__(self) -> str:
        return f"<SagaExport: {'; '.join(self.losses)}>"


def export(
    costs: HasNodeTimes,
    home: str,
    sizes: Mapping[Ends, float],
    routes: Mapping[Ends, R],
    edge_times: Callable[[R], EdgeTimes],
    left_out: Iterable[str] = (),
) -> SagaExport:
    """SAGA's JSON in which `home` has speed 1, with its errors as `CostTable.load` reads it.

    `sizes` are the edges'. Pairs of machines with equal `routes` have the same `edge_times`, which
    may end with a sample transfer that is no edge.
    """
    tasks, speeds = _fit_nodes(costs, home)
    graph = table_file.SagaGraph(
        [table_file.SagaTask(*task) for task in tasks.items()],
        [table_file.SagaDependency(*edge, size) for edge, size in sizes.items()],
    )
    times_over = cache(edge_times)
    speed_over = cache(lambda there, back: fit_speed([*times_over(there), *times_over(back)]))
    links = [table_file.SagaLink(name, name, _INSTANT) for name in costs.machines]
    uses = Counter[tuple[R, float]]()
    for a, b in combinations(costs.machines, 2):
        speed = min(speed_over(routes[a, b], routes[b, a]), _INSTANT)
        uses.update([(routes[a, b], speed), (routes[b, a], speed)])
        if speed:
            links.append(table_file.SagaLink(a, b, speed))
    machines = [table_file.SagaMachine(*machine) for machine in speeds.items()]
    text = documents.encode(table_file.Saga(graph, table_file.SagaNetwork(machines, links)))

    compute = (
        (tasks[node] / speeds[machine], costs.compute_time(node, machine), 1)
        for node in costs.nodes
        for machine in costs.machines
    )
    transfers = (
        (size / speed if speed else math.inf, time, count)
        for (route, speed), count in uses.items()
        for size, time in times_over(route)[: len(sizes)]
    )
    return SagaExport(text.decode(), fit_error(compute), fit_error(transfers), tuple(left_out))


def _fit_nodes(source: HasNodeTimes, home: str) -> tuple[dict[str, float], dict[str, float]]:
    """Each node's cost and each machine's speed, by least squares on logarithms.

    Long nodes count most, or the many short ones would make a GPU look slow.
    """
    logs: dict[str, dict[str, float]] = {}
    for node in source.nodes:
        times = {machine: source.compute_time(node, machine) for machine in source.machines}
        if min(times.values()) == math.inf:
            raise InputError(f"node {node!r} has no time on any machine, so it can't be exported")
        if known := {machine: math.log(t) for machine, t in times.items() if 0 < t < math.inf}:
            logs[node] = known
    weights = {node: math.exp(max(row.values())) for node, row in logs.items()}
    speeds = dict.fromkeys(source.machines, 0.0)
    for _ in range(_FITTING_ROUNDS):
        costs = _log_costs(logs, speeds)
        for machine in speeds:
            if own := [node for node, row in logs.items() if machine in row]:
                gaps = [costs[node] - logs[node][machine] for node in own]
                speeds[machine] = fmean(gaps, [weights[node] for node in own])
    speeds = {machine: speed - speeds[home] for machine, speed in speeds.items()}
    costs = _log_costs(logs, speeds)
    return (
        {node: math.exp(costs.get(node, -math.inf)) for node in source.nodes},
        {machine: math.exp(speed) for machine, speed in speeds.items()},
    )


def _log_costs(
    logs: Mapping[str, Mapping[str, float]], speeds: Mapping[str, float]
) -> dict[str, float]:
    return {node: fmean([t + speeds[m] for m, t in row.items()]) for node, row in logs.items()}


def fit_speed(edge_times: EdgeTimes) -> float:
    """The speed at which all the possible transfers take as long as they really do."""
    possible = [transfer for transfer in edge_times if transfer[1] < math.inf]
    if not possible:
        return 0.0
    size, time = map(math.fsum, zip(*possible, strict=True))
    return size / time if time else math.inf


def fit_error(cases: Iterable[tuple[float, float, int]]) -> FitError:
    """Each case is a fitted time, the real one, and how often they occur."""
    errors, counts, impossible, free = [], [], 0, 0
    for fitted, real, count in cases:
        if real == math.inf:
            impossible += count * (fitted < math.inf)
        elif real:
            errors.append(abs(fitted - real) / real)
            counts.append(count)
        else:
            free += count * (fitted > 0)
    mean = fmean(errors, counts) if errors else 0.0
    return FitError(mean, max(errors, default=0.0), impossible, free)


def in_words(subject: str, error: FitError) -> Iterator[str]:
    yield f"{subject} are off by {error.mean:,.0%} on average, and {error.worst:,.0%} at worst"
    if error.impossible:
        yield f"{subject} that are infinite look finite ({error.impossible:,} of them)"
    if error.free:
        yield f"{subject} that are zero look longer ({error.free:,} of them)"
