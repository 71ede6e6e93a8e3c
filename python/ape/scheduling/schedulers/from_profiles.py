"""Plans for a profile, priced by the simulator."""

import math
from collections.abc import Iterable, Mapping, Sequence

from ape.errors import InputError
from ape.scheduling.plan import Plan
from ape.scheduling.schedulers import exact, heft, textbook
from ape.scheduling.schedulers.candidates import Candidate, Planner
from ape.scheduling.schedulers.local_search import Search
from ape.units import format_bytes


def schedule(
    planner: Planner, method: str, pins: Mapping[str, str], seed: int, limit_seconds: float
) -> Plan:
    _check_every_node_can_run(planner)
    able = planner.able | {node: [machine] for node, machine in pins.items()}
    search, bound = Search(planner, able), None
    if method != "heft":
        search.consider_single_machines()
    if method == "heft" or len(planner.topology.hosts) > 1:
        table = textbook.approximation(planner, able)
        if (found := heft.heft(table.problem)).makespan < math.inf:
            placement, order = table.read(found)
            search.consider(placement, order)
            if method != "heft":
                search.consider(placement)
    if method != "heft":
        if search.crowded:
            search.consider_cuts()
        search.improve(seed)
    if method == "exact":
        table = textbook.relaxation(planner, able)
        found, bound = exact.solve(table.problem, heft.heft(table.problem), limit_seconds, seed)
        placement, order = table.read(found)
        search.consider(placement, order)
        search.consider(placement)
    if search.best is None:
        cause = search.obstacle or "the links don't join the machines that it needs"
        raise InputError(f"{method} found no feasible plan: {cause}")
    cure = "; HEFT knows nothing of memory, so try auto" if method == "heft" else ""
    _check_fits(planner, search.best, f"{method} found no feasible plan: the nearest", cure)
    return planner.plan(search.best, method, bound)


def place(
    planner: Planner, placement: Mapping[str, str], orders: Iterable[Sequence[str] | None]
) -> Plan:
    """In the best of `orders`."""
    _check_every_node_can_run(planner)
    ways = (way for order in orders for way in planner.ways(dict(placement), order))
    chosen = min(ways, key=lambda way: way.rank)
    _check_fits(planner, chosen, "the placement doesn't fit: it")
    return planner.plan(chosen, "given")


def _check_every_node_can_run(planner: Planner) -> None:
    for node, able in planner.able.items():
        if not able:
            reason = planner.profile.cost(node, planner.profile.home).reason
            raise InputError(
                f"there is no feasible plan: node {node!r} can run on no machine ({reason})"
            )


def _check_fits(planner: Planner, chosen: Candidate, subject: str, cure: str = "") -> None:
    for machine, excess in chosen.excess.items():
        cap, graph = planner.caps[machine], planner.graph
        if machine == planner.profile.home:
            given = format_bytes(sum(map(graph.nbytes, graph.leaves)))
            cure += f"; the inputs and constants start there, and alone take {given}"
        raise InputError(
            f"{subject} needs {format_bytes(cap + excess)} on {machine}, "
            f"which is capped at {format_bytes(cap)}{cure}"
        )
