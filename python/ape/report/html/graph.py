"""The graph, coloured by placement, with its transfers marked."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ape.costs.profile import Profile
from ape.graph.record import NodeRecord
from ape.report.html.grouping import consecutive_groups
from ape.report.html.layout import Arrangement, lay_out
from ape.scheduling.plan import Plan

_MOST_UNGROUPED = 120
_MOST_GROUPS = 40
_MOST_INPUTS = 12
_MOST_ARROWS_INTO_A_GROUP = 4


@dataclass(frozen=True)
class Box:
    """A box in the drawing: a node, a group of nodes, or with no `nodes`, inputs or outputs."""

    label: str
    nodes: list[NodeRecord] = field(default_factory=list)
    machines: dict[str, int] = field(default_factory=dict)  # how many of the nodes each has
    seconds: float | None = None


@dataclass(frozen=True)
class Edge:
    source: int
    target: int
    values: int
    nbytes: int
    moved_nbytes: int | None  # None unless the plan transfers some of the values


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    edges: list[Edge]
    layout: Arrangement
    grouped: bool
    edges_left_out: int
    inner_transfers: Counter[int]  # by box, those between its own nodes


def draw(profile: Profile, plan: Plan | None) -> Drawing:
    graph = profile.record.graph
    placement = plan.placement if plan else {}
    grouped = len(graph.nodes) > _MOST_UNGROUPED
    groups = (
        consecutive_groups(graph.nodes, _MOST_GROUPS)
        if grouped
        else [(n.name, [n]) for n in graph.nodes]
    )
    separate_inputs = not grouped and len(graph.inputs) <= _MOST_INPUTS
    boxes = [Box(name) for name in graph.inputs] if separate_inputs else [Box("inputs")]
    producers = {name: index if separate_inputs else 0 for index, name in enumerate(graph.inputs)}
    for label, nodes in groups:
        producers |= {value: len(boxes) for node in nodes for value in node.outputs}
        machines = Counter(placement[node.name] for node in nodes if plan)
        times = (profile.compute_time(node.name, placement[node.name]) for node in nodes)
        boxes.append(Box(label, nodes, dict(machines.most_common()), sum(times) if plan else None))
    boxes.append(Box("outputs"))

    every, inner = _edges(profile, boxes, producers, plan)
    edges = _largest_into_each_box(every) if grouped else every
    arrows = [(edge.source, edge.target, edge.moved_nbytes is None) for edge in edges]
    layout = lay_out(len(boxes), arrows)
    return Drawing(boxes, edges, layout, grouped, len(every) - len(edges), inner)


def _edges(
    profile: Profile, boxes: list[Box], producers: dict[str, int], plan: Plan | None
) -> tuple[list[Edge], Counter[int]]:
    """The edges between boxes, and the number of transfers inside each box.

    A value moves to a machine once, so only the edge to its first reader there is marked.
    """
    graph = profile.record.graph
    arrivals = {(t.value, t.destination): True for t in plan.transfers} if plan else {}
    placement = plan.placement if plan else {}
    reads = [
        (target, value, machine)
        for target, box in enumerate(boxes)
        for node in box.nodes
        for value, machine in _reads(profile, node, placement.get(node.name, profile.home))
    ]
    reads += [(len(boxes) - 1, value, profile.home) for value in graph.outputs]
    passed: dict[tuple[int, int], dict[str, bool]] = defaultdict(dict)
    inner = Counter[int]()
    for target, value, machine in reads:
        moves = arrivals.pop((value, machine), False)
        if producers.get(value) == target:
            inner[target] += moves
        elif value in producers:
            own = passed[producers[value], target]
            own[value] = own.get(value, False) or moves
    return [_edge(profile, *ends, values) for ends, values in passed.items()], inner


def _edge(profile: Profile, source: int, target: int, moves: dict[str, bool]) -> Edge:
    values = profile.record.graph.values
    sizes = {name: values[name].nbytes for name in moves if name in values}
    moved = [nbytes for name, nbytes in sizes.items() if moves[name]]
    return Edge(source, target, len(moves), sum(sizes.values()), sum(moved) if moved else None)


def _reads(profile: Profile, node: NodeRecord, machine: str) -> Iterator[tuple[str, str]]:
    """Each of a node's inputs, and the machine in whose memory it must be."""
    host = profile.machine(machine).host
    for position, value in enumerate(node.inputs):
        yield value, host if host and position in node.gpu_host_inputs else machine


def _largest_into_each_box(edges: list[Edge]) -> list[Edge]:
    entering = defaultdict(list)
    for edge in sorted(edges, key=lambda edge: (edge.moved_nbytes is None, -edge.nbytes)):
        entering[edge.target].append(edge)
    return [edge for own in entering.values() for edge in own[:_MOST_ARROWS_INTO_A_GROUP]]
