"""`ape.schedule` and `ape.place`."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise

from ape.costs.table import CostTable
from ape.errors import InputError, WrongTypeError, unknown
from ape.graph.dag import Dag, toposort
from ape.scheduling import exact, heft, search
from ape.scheduling.plan import FORMAT, VERSION, Plan, Stint, Transfer
from ape.scheduling.problem import Problem, Schedule

METHODS = ("auto", "heft", "exact")


def schedule(
    costs: CostTable, method: str = "auto", *, seed: int = 0, limit_seconds: float = 30
) -> Plan:
    """`heft` is the paper's. `auto` improves on it by a bounded search, and is never worse than one
    machine. `exact` goes on from there with CP-SAT for up to `limit_seconds`, and gives a bound."""
    if method not in METHODS:
        raise InputError(f"the method must be one of {', '.join(METHODS)}, not {method!r}")
    if not limit_seconds > 0:
        raise InputError(f"the time limit must be positive, not {limit_seconds}")
    problem, bound = _problem(costs), None
    found = heft.heft(problem) if method == "heft" else search.improved(problem, seed)
    if method == "exact":
        found, bound = exact.solve(problem, found, limit_seconds, seed)
    if found.makespan == math.inf:
        raise InputError(
            f"{method} found no feasible plan, since some machines have no link between them"
            + ("" if method == "exact" else "; the exact method may")
        )
    return _plan(costs, problem, found, method, bound)


def place(
    costs: CostTable,
    placement: Mapping[str, str],
    order: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
) -> Plan:
    """Check another scheduler's `{node: machine}`, and predict its time.

    `order` lists every node, or each machine's. Without it, nodes take HEFT's order.
    """
    problem = _problem(costs)
    for node in placement:
        if costs.compute_time(node, placement[node]) == math.inf:
            raise InputError(f"node {node!r} can't run on {placement[node]!r}")
    for node in costs.nodes:
        if node not in placement:
            raise InputError(f"the placement gives no machine for node {node!r}")
    for source, target in costs.edges:
        if costs.transfer_time(0, placement[source], placement[target]) == math.inf:
            raise InputError(
                f"no link takes what {source!r} makes on {placement[source]!r} "
                f"to {target!r} on {placement[target]!r}"
            )
    machines = [costs.machines.index(placement[node]) for node in costs.nodes]
    if order is None:
        found = heft.earliest_finish(problem, heft.by_upward_rank(problem), [[m] for m in machines])
    else:
        found = problem.in_this_order(_runnable(costs, _queues(placement, order)), machines)
    return _plan(costs, problem, found, "given", None)


def _problem(costs: CostTable) -> Problem:
    if not isinstance(costs, CostTable):
        raise WrongTypeError(
            f"ape can so far plan only for a CostTable, not a {type(costs).__name__}"
        )
    return Problem(costs)


def _queues(
    placement: Mapping[str, str], order: Iterable[str] | Mapping[str, Iterable[str]]
) -> list[list[str]]:
    lists = order.items() if isinstance(order, Mapping) else [(None, order)]
    queues: dict[str, list[str]] = {}
    missing = dict(placement)
    for machine, node in ((machine, node) for machine, nodes in lists for node in nodes):
        if node not in placement:
            raise unknown("node in the order,", node, placement)
        if node not in missing:
            raise InputError(f"the order has node {node!r} twice")
        if machine not in (None, placement[node]):
            raise InputError(f"node {node!r} is placed on {placement[node]!r}, not {machine!r}")
        queues.setdefault(missing.pop(node), []).append(node)
    if missing:
        raise InputError(f"the order leaves out node {next(iter(missing))!r}")
    return list(queues.values())


def _runnable(costs: CostTable, queues: list[list[str]]) -> list[int]:
    """One order that keeps both the graph's and each machine's."""
    waits: Dag = {node: {"fn": None, "args": []} for node in costs.nodes}
    for earlier, later in (*costs.edges, *(pair for queue in queues for pair in pairwise(queue))):
        waits[later]["args"].append(earlier)
    number = {node: index for index, node in enumerate(costs.nodes)}
    try:
        return [number[str(node)] for node in toposort(waits)]
    except InputError as error:
        raise InputError(f"that order would deadlock, as with it {error}") from None


def _plan(
    costs: CostTable, problem: Problem, found: Schedule, method: str, bound: float | None
) -> Plan:
    nodes, hosts = costs.nodes, [costs.machines[machine] for machine in found.machines]
    order: dict[str, list[Stint]] = {machine: [] for machine in costs.machines}
    transfers = []
    for task in found.order:
        order[hosts[task]].append(Stint(nodes[task], found.starts[task], found.ends[task]))
        for parent, size in problem.parents[task]:
            if hosts[parent] != hosts[task]:
                ends, start = (hosts[parent], hosts[task]), found.ends[parent]
                end = start + size * problem.paces[found.machines[task]][found.machines[parent]]
                transfers.append(Transfer(nodes[parent], nodes[task], *ends, start, end))
    alone = {name: sum(row[m] for row in problem.times) for m, name in enumerate(costs.machines)}
    return Plan(
        format=FORMAT,
        version=VERSION,
        method=method,
        costs_fingerprint=costs.fingerprint,
        order={machine: tuple(stints) for machine, stints in order.items()},
        transfers=tuple(sorted(transfers, key=lambda transfer: transfer.start)),
        alternatives={name: time for name, time in alone.items() if time < math.inf},
        bound=bound,
    )
