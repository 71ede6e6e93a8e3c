"""The two JSON forms of a cost table: ape's, and SAGA's."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import msgspec

from ape.costs.formats.documents import noun_of
from ape.costs.formats.unknown_keys import convert_checking_keys
from ape.errors import InputError, warn_unused
from ape.graph.routes import Ends
from ape.limits import MAX_MACHINES, MAX_NODES, MAX_TABLE_TIMES, check_limit

Amount = Annotated[float, msgspec.Meta(ge=0)]
Compute = dict[str, dict[str, float | None]]
Edges = list[tuple[str, str, float]]
Arguments = tuple[list[str], Compute, Edges, dict[Ends, float] | None]  # of a `CostTable`

_NOTES = ("name", "source", "description", "comment")


class _Table(msgspec.Struct):
    machines: list[str]
    compute: Compute
    edges: Edges
    speeds: list[tuple[str, str, float]] | None = None


class SagaTask(msgspec.Struct):
    name: str
    cost: Amount


class SagaDependency(msgspec.Struct):
    source: str
    target: str
    size: float


class SagaMachine(msgspec.Struct):
    name: str
    speed: Annotated[float, msgspec.Meta(gt=0)]


class SagaLink(msgspec.Struct):
    """A link that works in both directions."""

    source: str
    target: str
    speed: Amount


class SagaGraph(msgspec.Struct):
    tasks: list[SagaTask]
    dependencies: list[SagaDependency]


class SagaNetwork(msgspec.Struct):
    nodes: list[SagaMachine]
    edges: list[SagaLink]


class Saga(msgspec.Struct):
    task_graph: SagaGraph
    network: SagaNetwork


def from_document(document: object) -> Arguments:
    if noun := noun_of(document):
        raise InputError(f"it is a {noun}")
    if isinstance(document, dict) and "task_graph" in document:
        return _from_saga(convert_checking_keys(document, Saga, _NOTES))
    table = convert_checking_keys(document, _Table, _NOTES)
    if own := [source for source, target, _ in table.speeds or () if source == target]:
        warn_unused(f"the speed from {own[0]!r} to itself: an edge within a machine is free")
    speeds = None if table.speeds is None else _by_ends(table.speeds)
    return table.machines, table.compute, table.edges, speeds


def check_table_size(nodes: int, machines: int) -> None:
    check_limit(nodes, MAX_NODES, "nodes")
    check_limit(machines, MAX_MACHINES, "machines")
    check_limit(nodes * machines, MAX_TABLE_TIMES, "times (nodes × machines)")


def _from_saga(saga: Saga) -> Arguments:
    graph, network = saga.task_graph, saga.network
    check_table_size(len(graph.tasks), len(network.nodes))
    _check_distinct(f"task {task.name!r}" for task in graph.tasks)
    compute: Compute = {
        task.name: {machine.name: task.cost / machine.speed for machine in network.nodes}
        for task in graph.tasks
    }
    edges = [(edge.source, edge.target, edge.size) for edge in graph.dependencies]
    listed = _by_ends([(link.source, link.target, link.speed) for link in network.edges])
    speeds = {(target, source): speed for (source, target), speed in listed.items()} | listed
    return [machine.name for machine in network.nodes], compute, edges, speeds


def _by_ends(links: list[tuple[str, str, float]]) -> dict[Ends, float]:
    _check_distinct(f"the link from {source!r} to {target!r}" for source, target, _ in links)
    return {(source, target): speed for source, target, speed in links}


def _check_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name} is listed twice")
