"""The two JSON forms of a cost table: ape's, and SAGA's."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec

from ape.errors import InputError
from ape.graph.routes import Ends

Amount = Annotated[float, msgspec.Meta(ge=0)]
Compute = dict[str, dict[str, float | None]]
Edges = list[tuple[str, str, float]]
Parts = tuple[list[str], Compute, Edges, dict[Ends, float] | None]


class _Table(msgspec.Struct):
    machines: list[str]
    compute: Compute
    edges: Edges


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
    """It works both ways."""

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


def parse(text: str) -> Parts:
    """The arguments of a `CostTable`."""
    try:
        # msgspec would keep the last of two equal keys, and lose a node without a word.
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise InputError(str(error)) from None
    if isinstance(document, dict) and document.get("format") == "ape-profile":
        raise InputError("it is a profile, and ape can so far schedule only cost tables")
    if isinstance(document, dict) and "task_graph" in document:
        return _from_saga(msgspec.convert(document, Saga))
    table = msgspec.convert(document, _Table)
    return table.machines, table.compute, table.edges, None


def _from_saga(saga: Saga) -> Parts:
    graph, network = saga.task_graph, saga.network
    _check_distinct(task.name for task in graph.tasks)
    compute: Compute = {
        task.name: {machine.name: task.cost / machine.speed for machine in network.nodes}
        for task in graph.tasks
    }
    edges = [(edge.source, edge.target, edge.size) for edge in graph.dependencies]
    speeds = {(link.target, link.source): link.speed for link in network.edges}
    speeds |= {(link.source, link.target): link.speed for link in network.edges}
    return [machine.name for machine in network.nodes], compute, edges, speeds


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        _check_distinct(key for key, _ in pairs)
    return mapping


def _check_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name!r} is listed twice")
