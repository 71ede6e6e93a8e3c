"""Plans for a profile, priced by the simulator."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ape.errors import InputError
from ape.scheduling.plan import Plan
from ape.scheduling.schedulers import exact, heft, local_search, textbook
from ape.scheduling.schedulers.candidates import Candidate, Eligible, Placement, Planner
from ape.scheduling.schedulers.chosen_plan import plan_of
from ape.scheduling.schedulers.large_clusters import growing_pools
from ape.scheduling.schedulers.pipelines import best_pipeline
from ape.scheduling.schedulers.problem import Problem
from ape.scheduling.schedulers.search import Search
from ape.scheduling.schedulers.shortlist import Shortlister
from ape.scheduling.schedulers.starts import Starts
from ape.scheduling.schedulers.streaming import (
    consider_streaming,
    quickest_at_worst,
    streamed_to_fit,
)
from ape.units import format_bytes, format_seconds


def schedule(
    planner: Planner, method: str, pins: Mapping[str, str], seed: int, limit_seconds: float
) -> Plan:
    _check_every_node_can_run(planner)
    search, bound = Search(planner, _eligible(planner, pins)), None
    if method == "heft":
        for placement, order in _by_heft(planner, textbook.approximation(planner, pins)):
            search.consider(placement, order)
    else:
        search.consider_single_machines()
        if len(planner.machines) > 1 and planner.nodes:
            _search_placements(planner, search, textbook.approximation(planner, pins), seed)
    if method == "exact":
        problem = textbook.relaxation(planner, pins)
        found, bound = exact.solve(problem, heft.heft(problem), limit_seconds, seed)
        placement, order = textbook.read(planner, found)
        search.consider(placement, order)
        search.consider(placement)
    if search.best is None:
        cause = search.last_error or "the links don't join the machines that it needs"
        raise InputError(f"{method} found no feasible plan: {cause}")
    hint = "; HEFT knows nothing of memory, so try auto" if method == "heft" else ""
    _check_fits(planner, search.best, f"{method} found no feasible plan: the nearest", hint)
    return plan_of(planner, search.best, method, bound)


def pipeline(planner: Planner, pins: Mapping[str, str]) -> Plan:
    """The stages with the shortest period, of those that are likeliest to have it."""
    _check_every_node_can_run(planner)
    chosen = best_pipeline(planner, _eligible(planner, pins))
    could_stream = planner.may_stream and any(gpu in chosen.excess for gpu in planner.topology.gpus)
    hint = "; stages don't stream weights, so try a plan for latency" if could_stream else ""
    _check_fits(planner, chosen, "there is no feasible pipeline: the nearest", hint)
    warnings = _if_streaming_is_quicker(planner, pins, chosen)
    return plan_of(planner, chosen, "auto", warnings=warnings)


def _if_streaming_is_quicker(
    planner: Planner, pins: Mapping[str, str], chosen: Candidate
) -> list[str]:
    """A warning. Stages never stream, so a GPU's cap can leave their nodes on a slow CPU."""
    gpus = set(planner.topology.gpus)
    if (
        not planner.may_stream
        or gpus.isdisjoint(planner.caps)
        or gpus >= {*chosen.placement.values()}
    ):
        return []
    try:
        in_turn = schedule(planner.for_latency(), "auto", pins, 0, math.inf)
    except InputError:
        return []
    streams = in_turn.execution and in_turn.execution.streaming
    if not streams or in_turn.makespan >= chosen.steady_state.period_seconds:
        return []
    return [
        "Stages don't stream weights. The plan for latency does, and takes only "
        f"{format_seconds(in_turn.makespan)} for each item."
    ]


def place(
    planner: Planner, placement: Mapping[str, str], orders: Iterable[Sequence[str] | None]
) -> Plan:
    """The placement's plan in the best of `orders`. None stands for ape's own few orders."""
    _check_every_node_can_run(planner)
    candidates = (each for order in orders for each in planner.candidates(dict(placement), order))
    chosen = min(
        (streamed_to_fit(planner, each) for each in candidates),
        key=lambda candidate: candidate.rank,
    )
    _check_fits(planner, chosen, "the placement doesn't fit: it")
    return plan_of(planner, chosen, "given")


def _eligible(planner: Planner, pins: Mapping[str, str]) -> Eligible:
    return planner.groups.narrowed(planner.eligible | {node: [m] for node, m in pins.items()})


def _search_placements(planner: Planner, search: Search, problem: Problem, seed: int) -> None:
    of_nodes = textbook.nodes_only(problem)
    shortlister = Shortlister(planner, [planner.nodes[n] for n in heft.by_upward_rank(of_nodes)])
    by_heft = [
        (search.gathered(placement), order) for placement, order in _by_heft(planner, problem)
    ]
    starts = _starts(planner, of_nodes)

    def named(machines: Sequence[int]) -> Placement:
        names = map(planner.machines.__getitem__, machines)
        return search.gathered(dict(zip(planner.nodes, names, strict=True)))

    def placements() -> Iterator[Placement]:
        yield from (placement for placement, _ in by_heft)
        yield from map(named, starts.varied())

    best_single = search.best
    search.consider_shortlist(shortlister, placements())
    alone = dict.fromkeys([*planner.first_alike.values(), *search.pinned_to])
    single = (planner.all_on(machine, search.eligible) for machine in alone)
    simple = itertools.chain(single, map(named, starts.simple()))
    search.consider_all(itertools.chain(by_heft, ((placement, None) for placement in simple)))
    streamed = consider_streaming(planner, search) if planner.may_stream else []
    if search.over_cap:
        search.consider_filling()
        if not (planner.is_large and search.fits):  # what didn't fit may have pushed out what does
            search.consider_shortlist(shortlister, placements(), is_last_resort=True)
    from_heft = (each for found in by_heft for each in planner.candidates(*found))
    others = itertools.chain(filter(None, [best_single]), itertools.islice(from_heft, 1))
    local_search.improve(planner, search, shortlister, others, seed)
    if streamed and search.best:
        search.best = quickest_at_worst([search.best, *streamed])


def _by_heft(planner: Planner, problem: Problem) -> Iterator[tuple[Placement, list[str]]]:
    """HEFT's placement and order, unless it needs a link that is missing."""
    if (found := heft.heft(problem)).makespan < math.inf:
        yield textbook.read(planner, found)


def _starts(planner: Planner, problem: Problem) -> Starts:
    """Placements over the GPUs, over the CPUs, and over both."""
    topology, numbers = planner.topology, {name: i for i, name in enumerate(planner.machines)}
    kinds: Sequence[Sequence[str]] = topology.gpus, topology.cpus, planner.profile.machines
    if planner.is_large_cluster:
        apart = list({topology.host_of(gpu): gpu for gpu in topology.gpus}.values())  # one a host
        of_one_type = topology.gpus, apart, topology.cpus
        kinds = [*(pool for each in of_one_type for pool in growing_pools(each)), kinds[-1]]
    pools = [[numbers[name] for name in names] for names in kinds if len(names) > 1]
    hosts = {numbers[gpu]: numbers[topology.host_of(gpu)] for gpu in topology.gpus}
    return Starts(problem, pools, hosts)


def _check_every_node_can_run(planner: Planner) -> None:
    for node, machines in planner.eligible.items():
        if not machines:
            reason = planner.profile.cost(node, planner.profile.home).reason
            raise InputError(
                f"there is no feasible plan: node {node!r} can run on no machine ({reason})"
            )


def _check_fits(planner: Planner, chosen: Candidate, subject: str, hint: str = "") -> None:
    for machine, excess in Counter(chosen.excess).most_common(1):
        cap, graph = planner.caps[machine], planner.graph
        if machine == planner.profile.home:
            given = format_bytes(sum(map(graph.nbytes, {*graph.inputs, *graph.updates})))
            hint += f"; the inputs and any state start there, and alone take {given}"
        raise InputError(
            f"{subject} needs {format_bytes(cap + excess)} on {machine}, "
            f"which is capped at {format_bytes(cap)}{hint}"
        )
