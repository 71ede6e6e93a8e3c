"""A profile as other schedulers want it: a task graph, and plain functions for its costs."""

import csv
import io
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ape.errors import InputError, MissingExtraError

if TYPE_CHECKING:
    from ape.costs.profile import Profile

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_FIGURES = ("seconds", "host_seconds", "spread_seconds", "samples")
_COLUMNS = ("node", "op", "machine", *_FIGURES, "method", "warnings", "reason", "module")


class HeftCosts(NamedTuple):
    """For `mrocklin/heft`, whose `commcost` takes the destination before the source."""

    successors: dict[str, tuple[str, ...]]
    compcost: Callable[[str, str], float]
    commcost: Callable[[str, str, str, str], float]


class TompkinsCosts(NamedTuple):
    """For `tompkins`, whose `commcost` is that of all a job's outputs."""

    successors: dict[str, tuple[str, ...]]
    compcost: Callable[[str, str], float]
    commcost: Callable[[str, str, str], float]
    can_run: Callable[[str, str], bool]


def edge_nbytes(profile: "Profile") -> dict[tuple[str, str], int]:
    passed = profile.edges.items()
    return {edge: sum(_nbytes(profile, value) for value in values) for edge, values in passed}


def for_heft(profile: "Profile") -> HeftCosts:
    passed = profile.edges

    def commcost(parent: str, child: str, destination: str, source: str) -> float:
        if (parent, child) not in passed:
            raise InputError(f"node {child!r} takes nothing from {parent!r}")
        return _moving(profile, passed[parent, child], source, destination)

    return HeftCosts(_successors(profile), profile.compute_time, commcost)


def for_tompkins(profile: "Profile") -> TompkinsCosts:
    return TompkinsCosts(
        _successors(profile),
        profile.compute_time,
        lambda job, source, to: _moving(profile, profile.node(job).outputs, source, to),
        lambda job, machine: profile.compute_time(job, machine) < math.inf,
    )


def to_networkx(profile: "Profile") -> Any:
    try:
        import networkx
    except ImportError:
        raise MissingExtraError("to_networkx needs NetworkX: pip install networkx") from None
    graph = networkx.DiGraph(name=profile.record.graph.name)
    for node in profile.nodes:
        costs = {machine: profile.cost(node, machine) for machine in profile.machines}
        graph.add_node(
            node,
            op=profile.node(node).op,
            seconds={machine: cost.seconds for machine, cost in costs.items()},
            host_seconds={machine: cost.host_seconds for machine, cost in costs.items()},
        )
    sizes = edge_nbytes(profile)
    for edge, values in profile.edges.items():
        graph.add_edge(*edge, values=values, nbytes=sizes[edge])
    return graph


def to_records(profile: "Profile") -> list[dict[str, Any]]:
    return [_row(profile, node, machine) for node in profile.nodes for machine in profile.machines]


def to_csv(profile: "Profile") -> str:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(_COLUMNS)
    for row in to_records(profile):
        rows.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in row.values())
    return text.getvalue()


def _row(profile: "Profile", name: str, machine: str) -> dict[str, Any]:
    node, cost = profile.node(name), profile.cost(name, machine)
    figures = [getattr(cost, figure) if cost.reason is None else None for figure in _FIGURES]
    remarks = cost.method, "; ".join(cost.warnings), cost.reason, node.module
    return dict(zip(_COLUMNS, (name, node.op, machine, *figures, *remarks), strict=True))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that looks like a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(_STARTS_A_FORMULA) else cell


def _successors(profile: "Profile") -> dict[str, tuple[str, ...]]:
    return {node: tuple(own) for node, own in profile.record.graph.children.items()}


def _moving(profile: "Profile", values: tuple[str, ...], source: str, destination: str) -> float:
    """Each value is a transfer of its own, with its own latency."""
    return sum(profile.transfer_time(_nbytes(profile, v), source, destination) for v in values)


def _nbytes(profile: "Profile", value: str) -> int:
    if value not in profile.record.graph.values:
        raise InputError(
            f"the size of {value!r} is unknown, because a failure kept it from being made"
        )
    return profile.value(value).nbytes
