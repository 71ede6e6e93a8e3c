"""Costs from elsewhere: a graph with a time for each node on each machine."""

import hashlib
import math
import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

from ape.costs.formats import documents, table_file
from ape.costs.links import check_size
from ape.errors import InputError, check_known, unknown, wrong_type
from ape.files import PathLike
from ape.graph.dicts.dag import Dag, toposort
from ape.graph.routes import Ends
from ape.limits import MAX_TABLE_NUMBER


class CostTable:
    """`compute` is `{node: {machine: time}}`, with `math.inf` or None where a node can't run.

    Each of `edges` is `(source node, target node, size)`. Between two machines it takes its size
    over `speeds[source, destination]`. A direction that `speeds` leaves out has no link; with no
    `speeds`, every speed is 1. Units are the table's own.
    """

    def __init__(
        self,
        machines: Sequence[str],
        compute: Mapping[str, Mapping[str, float | None]],
        edges: Iterable[tuple[str, str, float]] = (),
        speeds: Mapping[Ends, float] | None = None,
    ) -> None:
        if not isinstance(machines, Iterable):
            raise wrong_type("`machines`", "a list of names", machines)
        if not isinstance(compute, Mapping):
            raise wrong_type("`compute`", "{node: {machine: time}}", compute)
        if not isinstance(speeds, Mapping | None):
            raise wrong_type("`speeds`", "{(source, destination): speed}", speeds)
        self.machines = list(machines)
        table_file.check_table_size(len(compute), len(self.machines))
        for name in (*self.machines, *compute):
            if not isinstance(name, str):
                raise wrong_type(f"the name {name!r}", "text", name)
        if not self.machines:
            raise InputError("there are no machines")
        if len(set(self.machines)) < len(self.machines):
            raise InputError(
                f"machine {Counter(self.machines).most_common(1)[0][0]!r} is listed twice"
            )
        self._compute = {node: self._row(node, times) for node, times in compute.items()}
        self.edges = _checked_edges(edges, self._compute)
        parents: Dag = {node: {"fn": None, "args": []} for node in self._compute}
        for source, target in self.edges:
            parents[target]["args"].append(source)
        self.nodes = list(map(str, toposort(parents)))
        self._speeds = None if speeds is None else dict(speeds)
        for ends, speed in (self._speeds or {}).items():
            if not isinstance(ends, tuple) or len(ends) != 2:
                raise InputError(f"a link's key must be (source, destination), not {ends!r}")
            check_known(ends, self.machines, f"the link {ends}", "machine")
            if not isinstance(speed, Real) or not float(speed) >= 0:
                raise InputError(f"the link {ends} has speed {speed!r}; speeds are 0 or more")

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """The table in a JSON file, in ape's format or SAGA's."""
        return documents.read(path, "cost table", lambda d: cls(*table_file.from_document(d)))

    def compute_time(self, node: str, machine: str) -> float:
        if node not in self._compute:
            raise unknown("node", node, self._compute)
        return self._compute[node][self._known(machine)]

    def transfer_time(self, size: float, source: str, destination: str) -> float:
        """0 within one machine, and `math.inf` between two that have no link."""
        check_size(size)
        if self._known(source) == self._known(destination):
            return 0.0
        speed = 1 if self._speeds is None else self._speeds.get((source, destination), 0)
        return size / speed if speed else math.inf

    @cached_property
    def fingerprint(self) -> str:
        facts = (self._compute, self.edges, self._speeds)
        return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()

    def _known(self, machine: str) -> str:
        if machine not in self.machines:
            raise unknown("machine", machine, self.machines)
        return machine

    def _row(self, node: str, times: Mapping[str, float | None]) -> dict[str, float]:
        if not isinstance(times, Mapping):
            raise wrong_type(f"the times of node {node!r}", "{machine: time}", times)
        if times.keys() != set(self.machines):
            check_known(times, self.machines, f"node {node!r}", "machine")
            missing = next(machine for machine in self.machines if machine not in times)
            raise InputError(f"node {node!r} has no time on {missing!r}")
        what = f"each time of node {node!r}"
        row = {m: math.inf if times[m] is None else _number(times[m], what) for m in self.machines}
        for machine, time in row.items():
            if not time >= 0:
                raise InputError(f"node {node!r} takes {time} on {machine!r}; times are 0 or more")
        return row

    def __repr__(self) -> str:
        return f"<CostTable of {len(self.nodes)} nodes on {', '.join(self.machines)}>"


def _number(given: Any, what: str) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be a number, not {reprlib.repr(given)}") from None
    if MAX_TABLE_NUMBER < number < math.inf:
        raise InputError(f"{what} can be at most {MAX_TABLE_NUMBER:g}, not {number:g}")
    return number


def _checked_edges(
    edges: Iterable[tuple[str, str, float]], nodes: Mapping[str, object]
) -> dict[tuple[str, str], float]:
    sizes: dict[tuple[str, str], float] = {}
    if not isinstance(edges, Iterable):
        raise wrong_type("`edges`", "a list", edges)
    for edge in edges:
        try:
            source, target, size = edge
        except (TypeError, ValueError):
            raise InputError(f"an edge must be (source, target, size), not {edge!r}") from None
        size = _number(size, "an edge's size")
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
