"""The two JSON forms of a cost table: ape's, and SAGA's."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import msgspec

from ape.costs.formats.documents import noun_of
from ape.costs.formats.unknown_keys import convert_checking_keys
from ape.errors import InputError, warn_unused
from ape.graph.routes import Ends
from ape.limits import MAX_MACHINES, MAX_NODES, MAX_TABLE_TIMES, check_limit

Amount = Annotated[float, msgspec.Meta(ge=0)]
Name = str | int  # 3 and "3" are the same name
Compute = dict[str, dict[str, float | None]]
Edges = list[tuple[Name, Name, float]]
TableArguments = tuple[
    list[Name], Compute, Edges, dict[Ends, float] | None, list[str]
]  # of a `CostTable`

_NOTES = ("name", "source", "description", "comment")


class _Table(msgspec.Struct):
    machines: list[Name]
    compute: Compute
    edges: Edges
    speeds: Edges | None = None


class SagaTask(msgspec.Struct):
    name: Name
    cost: Amount


class SagaDependency(msgspec.Struct):
    source: Name
    target: Name
    size: float


class SagaMachine(msgspec.Struct):
    name: Name
    speed: Annotated[float, msgspec.Meta(gt=0)]


class SagaLink(msgspec.Struct):
    """A link that works in both directions."""

    source: Name
    target: Name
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


def from_document(document: object) -> TableArguments:
    if noun := noun_of(document):
        raise InputError(f"it is a {noun}")
    if isinstance(document, dict) and "task_graph" in document:
        return _from_saga(convert_checking_keys(document, Saga, _NOTES), _notes(document))
    table = convert_checking_keys(document, _Table, _NOTES)
    if own := [source for source, target, _ in table.speeds or () if str(source) == str(target)]:
        warn_unused(f"the speed from {own[0]!r} to itself: an edge within a machine is free")
    speeds = None if table.speeds is None else _by_ends(table.speeds)
    return table.machines, table.compute, table.edges, speeds, _notes(document)


def to_document(
    machines: list[str],
    compute: Mapping[str, Mapping[str, float]],
    edges: Mapping[Ends, float],
    speeds: Mapping[Ends, float] | None,
    notes: Iterable[str],
) -> dict[str, Any]:
    """JSON has no infinity, so such a time is `null`, and such a speed is in quotes."""
    listed = [(*k, "Infinity" if v == math.inf else v) for k, v in (speeds or {}).items()]
    document = {
        "description": "\n".join(notes) or None,
        "machines": machines,
        "compute": {
            node: {machine: None if time == math.inf else time for machine, time in row.items()}
            for node, row in compute.items()
        },
        "edges": [(*edge, size) for edge, size in edges.items()],
        "speeds": None if speeds is None else listed,
    }
    return {key: value for key, value in document.items() if value is not None}


def check_table_size(nodes: int, machines: int) -> None:
    check_limit(nodes, MAX_NODES, "nodes")
    check_limit(machines, MAX_MACHINES, "machines")
    check_limit(nodes * machines, MAX_TABLE_TIMES, "times (nodes × machines)")


def _notes(document: object) -> list[str]:
    given = (document.get(key) for key in _NOTES) if isinstance(document, dict) else ()
    return [line for note in given if note is not None for line in str(note).splitlines()]


def _from_saga(saga: Saga, notes: list[str]) -> TableArguments:
    graph, network = saga.task_graph, saga.network
    check_table_size(len(graph.tasks), len(network.nodes))
    _check_distinct(f"task {str(task.name)!r}" for task in graph.tasks)
    compute: Compute = {
        str(task.name): {str(each.name): task.cost / each.speed for each in network.nodes}
        for task in graph.tasks
    }
    edges: Edges = [(edge.source, edge.target, edge.size) for edge in graph.dependencies]
    listed = _by_ends([(link.source, link.target, link.speed) for link in network.edges])
    speeds = {(target, source): speed for (source, target), speed in listed.items()} | listed
    return [machine.name for machine in network.nodes], compute, edges, speeds, notes


def _by_ends(given: Edges) -> dict[Ends, float]:
    links = [(str(source), str(target), speed) for source, target, speed in given]
    _check_distinct(f"the link from {source!r} to {target!r}" for source, target, _ in links)
    return {(source, target): speed for source, target, speed in links}


def _check_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name} is listed twice")
