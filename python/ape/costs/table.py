"""Costs from elsewhere: a graph with a time for each node on each machine."""

import math
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import permutations
from numbers import Integral, Real
from typing import Any, Self

from ape.costs import task_graph
from ape.costs.formats import documents, saga, table_file
from ape.costs.formats.table_file import Name
from ape.costs.links import check_size
from ape.errors import InputError, check_known, unknown, wrong_type
from ape.files import PathLike, write_atomically
from ape.graph.dicts.dag import Dag, toposort
from ape.graph.fingerprint import digest
from ape.graph.routes import Ends
from ape.limits import MAX_TABLE_NUMBER

_COLUMNS = ("node", "machine", "time")
_MOST_NAMED = 16


class CostTable:
    """`compute` is `{node: {machine: time}}`, with `math.inf` or None where a node can't run.

    Each of `edges` is `(source node, target node, size)`. Between two machines it takes its size
    over `speeds[source, destination]`. A direction that `speeds` leaves out has no link; with no
    `speeds`, every speed is 1. Units are the table's own. `notes` say where its numbers are from.

    A name may be a whole number, which stands for its digits: 3 and "3" are one name.
    """

    def __init__(
        self,
        machines: Sequence[Name],
        compute: Mapping[Any, Mapping[Any, float | None]],
        edges: Iterable[tuple[Name, Name, float]] = (),
        speeds: Mapping[Any, float] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        if not isinstance(machines, Iterable):
            raise wrong_type("`machines`", "a list of names", machines)
        if not isinstance(compute, Mapping):
            raise wrong_type("`compute`", "{node: {machine: time}}", compute)
        if not isinstance(speeds, Mapping | None):
            raise wrong_type("`speeds`", "{(source, destination): speed}", speeds)
        if not isinstance(notes, Iterable):
            raise wrong_type("`notes`", "a list of sentences", notes)
        given = list(machines)
        table_file.check_table_size(len(compute), len(given))
        self.machines = _distinct_names(given, "machine")
        if not self.machines:
            raise InputError("there are no machines")
        self._machines = frozenset(self.machines)
        rows = zip(_distinct_names(compute, "node"), compute.values(), strict=True)
        self._compute = {node: self._row(node, times) for node, times in rows}
        self.edges = _checked_edges(edges, self._compute)
        parents: Dag = {node: {"fn": None, "args": []} for node in self._compute}
        for source, target in self.edges:
            parents[target]["args"].append(source)
        self.nodes = list(map(str, toposort(parents)))
        self._speeds = None if speeds is None else self._checked_speeds(speeds)
        self.notes = (notes,) if isinstance(notes, str) else tuple(map(str, notes))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The table in a JSON file, in ape's format or SAGA's."""
        return documents.read(path, "cost table", lambda d: cls(*table_file.from_document(d)))

    def save(self, path: PathLike) -> None:
        """Write the table as JSON. If that fails, a file already there is left as it was."""
        write_atomically(path, documents.encode(self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes."""
        parts = self.machines, self._compute, self.edges, self._speeds, self.notes
        return table_file.to_document(*parts)

    def compute_time(self, node: Name, machine: Name) -> float:
        if (name := str(node)) not in self._compute:
            raise unknown("node", node, self._compute)
        return self._compute[name][self._known(machine)]

    def speed(self, source: Name, destination: Name) -> float:
        """`math.inf` within one machine, and 0 between two that have no link."""
        ends = self._known(source), self._known(destination)
        if ends[0] == ends[1]:
            return math.inf
        return 1.0 if self._speeds is None else self._speeds.get(ends, 0.0)

    def transfer_time(self, size: float, source: Name, destination: Name) -> float:
        """0 within one machine, and `math.inf` between two that have no link."""
        check_size(size)
        return _over(size, self.speed(source, destination))

    def for_heft(self) -> task_graph.HeftCosts:
        """`(successors, compcost, commcost)`, with the signatures that `mrocklin/heft` calls."""

        def commcost(parent: Name, child: Name, destination: Name, source: Name) -> float:
            if (edge := (str(parent), str(child))) not in self.edges:
                raise InputError(f"node {child!r} takes nothing from {parent!r}")
            return self.transfer_time(self.edges[edge], source, destination)

        children: dict[str, list[str]] = {node: [] for node in self.nodes}
        for parent, child in self.edges:
            children[parent].append(child)
        successors = {node: tuple(own) for node, own in children.items()}
        return task_graph.HeftCosts(successors, self.compute_time, commcost)

    def to_networkx(self) -> Any:
        """A `DiGraph`. Nodes have `times`, by machine; edges have `size`."""
        graph = task_graph.new_digraph(notes=self.notes)
        graph.add_nodes_from((node, {"times": dict(self._compute[node])}) for node in self.nodes)
        graph.add_edges_from((*edge, {"size": size}) for edge, size in self.edges.items())
        return graph

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each node on each machine. Where it can't run, its `time` is None."""
        return [
            dict(zip(_COLUMNS, (node, machine, None if time == math.inf else time), strict=True))
            for node in self.nodes
            for machine, time in self._compute[node].items()
        ]

    def to_csv(self) -> str:
        """`to_records` as rows. They leave out the edges and the speeds."""
        return task_graph.csv_text(_COLUMNS, self.to_records())

    def to_saga(self) -> saga.SagaExport:
        """The closest fit that SAGA's JSON can hold, with the error of that fit."""
        speeds = {ends: self.speed(*ends) for ends in permutations(self.machines, 2)}
        sizes = [*self.edges.values(), *([] if any(self.edges.values()) else [1.0])]

        def edge_times(speed: float) -> saga.EdgeTimes:
            return [(size, _over(size, speed)) for size in sizes]

        left_out = [f"the file doesn't say: {note}" for note in self.notes]
        return saga.export(self, self.machines[0], self.edges, speeds, edge_times, left_out)

    @cached_property
    def fingerprint(self) -> str:
        return digest((self._compute, self.edges, self._speeds))

    def _known(self, machine: Name) -> str:
        if (name := str(machine)) not in self._machines:
            raise unknown("machine", machine, self.machines)
        return name

    def _checked_speeds(self, given: Mapping[Any, float]) -> dict[Ends, float]:
        speeds = {}
        for key, speed in given.items():
            if not isinstance(key, tuple) or len(key) != 2:
                raise InputError(f"a link's key must be (source, destination), not {key!r}")
            ends = _name(key[0]), _name(key[1])
            if not self._machines.issuperset(ends):
                check_known(ends, self._machines, f"the link {ends}", "machine")
            if ends in speeds:
                raise InputError(f"the link {ends} is listed twice")
            if not isinstance(speed, float | Real) or not float(speed) >= 0:
                raise InputError(f"the link {ends} has speed {speed!r}; speeds are 0 or more")
            speeds[ends] = float(speed)
        return speeds

    def _row(self, node: str, times: Mapping[Any, float | None]) -> dict[str, float]:
        if not isinstance(times, Mapping):
            raise wrong_type(f"the times of node {node!r}", "{machine: time}", times)
        if times.keys() != self._machines:
            times = dict(zip(_distinct_names(times, "machine"), times.values(), strict=True))
        if times.keys() != self._machines:
            check_known(times, self.machines, f"node {node!r}", "machine")
            missing = next(machine for machine in self.machines if machine not in times)
            raise InputError(f"node {node!r} has no time on {missing!r}")
        what = f"each time of node {node!r}"
        row = {m: math.inf if times[m] is None else _number(times[m], what) for m in self.machines}
        for machine, time in row.items():
            if not time >= 0:
                raise InputError(f"node {node!r} takes {time} on {machine!r}; times are 0 or more")
        return row

    def _repr_html_(self) -> str:
        from ape.report.notebook import table_html

        return table_html(self)

    def __repr__(self) -> str:
        machines = self.machines
        where = ", ".join(machines) if len(machines) <= _MOST_NAMED else f"{len(machines)} machines"
        return f"<CostTable of {len(self.nodes)} nodes on {where}>"


def _over(size: float, speed: float) -> float:
    return size / speed if speed else math.inf


def _name(given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, str | Integral):
        raise wrong_type(f"the name {reprlib.repr(given)}", "text or a whole number", given)
    return str(given)


def _distinct_names(given: Iterable[object], kind: str) -> list[str]:
    names = list(map(_name, given))
    if len(set(names)) < len(names):
        raise InputError(f"{kind} {Counter(names).most_common(1)[0][0]!r} is listed twice")
    return names


def _number(given: Any, what: str) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be a number, not {reprlib.repr(given)}") from None
    if MAX_TABLE_NUMBER < number < math.inf:
        raise InputError(f"{what} can be at most {MAX_TABLE_NUMBER:g}, not {number:g}")
    return number


def _checked_edges(
    edges: Iterable[tuple[Name, Name, float]], nodes: Mapping[str, object]
) -> dict[tuple[str, str], float]:
    sizes: dict[tuple[str, str], float] = {}
    if not isinstance(edges, Iterable):
        raise wrong_type("`edges`", "a list", edges)
    for edge in edges:
        try:
            source, target, size = edge
        except (TypeError, ValueError):
            raise InputError(f"an edge must be (source, target, size), not {edge!r}") from None
        source, target, size = _name(source), _name(target), _number(size, "an edge's size")
        if source not in nodes or target not in nodes:
            fault = f"names an unknown node, {target if source in nodes else source!r}"
        elif (source, target) in sizes:
            fault = "is listed twice"
        elif not 0 <= size < math.inf:
            fault = f"has size {size}; sizes are 0 or more"
        else:
            sizes[source, target] = size
            continue
        raise InputError(f"the edge from {source!r} to {target!r} {fault}")
    return sizes
