"""Cutting a graph's own order into a pipeline stage for each host, so that the slowest is quick.

A stage's time is that of its nodes, with any copies to and from its GPU, or that of the messages
before it if they take longer. The simulator then prices the best few cuts, with all that this
leaves out.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import accumulate, combinations, groupby, islice, pairwise
from operator import itemgetter

from ape.costs.peak_memory import bytes_in_use, lifetimes
from ape.errors import InputError
from ape.scheduling.schedulers import textbook
from ape.scheduling.schedulers.candidates import Eligible, Placement, Planner
from ape.scheduling.schedulers.large_clusters import doubling_counts

_MOST_CUTS = 128
_BUDGET = 6_000_000  # of stages whose time is worked out, over all the orders of machines
_MOST_LISTED = 5000  # pipelines

_Choices = Sequence[Sequence[int]]  # where each stage but the last may end
_Cut = tuple[float, tuple[int, ...]]  # the slowest stage's time, and where each stage ends


class Stages:
    """A position is a place between two nodes, from 0 to the number of nodes."""

    def __init__(self, planner: Planner, eligible: Eligible) -> None:
        self._planner, self._eligible = planner, eligible
        self._on = {m: planner.all_on(m, eligible) for m in planner.machines}
        rows = textbook.approximation(planner, {}).times[1:-1]
        seconds = [dict(zip(planner.machines, row, strict=True)) for row in rows]
        self._seconds, self._misplaced = {}, {}  # running totals, by machine
        for machine, own in self._on.items():
            self._seconds[machine] = _totals(
                each[own[n]] for n, each in zip(own, seconds, strict=True)
            )
            self._misplaced[machine] = _totals(
                self._host(m) != self._host(machine) for m in own.values()
            )
        self._traffic = self._bytes_across()
        self._positions = self._likely_positions()
        self._crossing = cache(self._crossing_seconds)

    def placements(self, margin: float) -> Iterator[Placement]:
        """The best for each order of machines, with the shortest period first.

        Beside its weights, each stage has room for `margin` times its likely working memory.
        """
        inner = self._positions[1:-1]
        cuts = ((order, [inner] * (len(order) - 1)) for order in self._likely_orders)
        return (placement for _, placement in self._ranked(cuts, margin))

    def every_placement(self) -> Iterator[tuple[float, Placement]]:
        """Each whose weights fit, with its rough period, shortest first. Too many give none."""
        inner, orders = self._positions[1:-1], self._likely_orders
        if sum(math.comb(len(inner), len(order) - 1) for order in orders) > _MOST_LISTED:
            return iter(())
        cuts = (
            (order, [[end] for end in ends])
            for order in orders
            for ends in combinations(inner, len(order) - 1)
        )
        return self._ranked(cuts, margin=0)

    @cached_property
    def _memory(self) -> dict[tuple[int, int], tuple[int, int]]:
        return _stage_memory(self._planner, self._positions, self._traffic)

    @cached_property
    def _likely_orders(self) -> list[tuple[str, ...]]:
        orders, work = [], 0
        budget = _BUDGET // 4 if self._planner.is_large_cluster else _BUDGET  # most are alike
        for order in self._orders():
            orders.append(order)
            if (work := work + len(order) * len(self._positions) ** 2 // 2) > budget:
                break
        return orders

    def _ranked(
        self, cuts: Iterable[tuple[Sequence[str], _Choices]], margin: float
    ) -> Iterator[tuple[float, Placement]]:
        found = [(*self._best_cut(order, choices, margin), order) for order, choices in cuts]
        nodes = self._planner.nodes
        for seconds, ends, order in sorted(found, key=itemgetter(0)):
            if seconds < math.inf:
                spans = zip(pairwise((0, *ends)), order, strict=True)
                yield seconds, {n: self._on[m][n] for (a, b), m in spans for n in nodes[a:b]}

    def _best_cut(self, order: Sequence[str], choices: _Choices, margin: float) -> _Cut:
        """Home sends no inputs until it has ended an item, so stages up to its own take turns."""
        model, last = self._planner.cost_model, self._positions[-1]
        hosts = [model.home, *map(self._host, order)]
        if set(hosts) == {model.home}:
            return self._at_home(order[0], margin), (last,)
        best: dict[int, _Cut] = {0: (0.0, ())}  # by where the stages so far end
        for number, (source, machine) in enumerate(zip(hosts, order, strict=False), 1):
            stage = partial(self._stage, source, machine, margin)
            join = sum if model.home in hosts[number:] else max
            best = {
                end: min(
                    (
                        (join((slowest, *stage(start, end))), (*ends, end))
                        for start, (slowest, ends) in best.items()
                        if start < end and slowest < math.inf
                    ),
                    default=(math.inf, ()),
                )
                for end in (choices[number - 1] if number < len(order) else [last])
            }
        (slowest, ends), calling = best[last], model.caller_seconds(len(set(hosts)))
        return max(slowest, calling, model.returning_seconds(hosts[-1])), ends

    def _stage(
        self, source: str, machine: str, margin: float, start: int, end: int
    ) -> tuple[float, float]:
        """The times of the messages from the host `source`, and of the stage's own host."""
        host = self._host(machine)
        own = sum(self._parts(machine, margin, start, end))
        request = self._planner.cost_model.request_seconds(host)
        return self._crossing(start, source, host), own + request

    def _at_home(self, machine: str, margin: float) -> float:
        """A GPU that is the only stage overlaps its copies with its kernels."""
        return max(self._parts(machine, margin, 0, self._positions[-1]))

    def _parts(self, machine: str, margin: float, start: int, end: int) -> tuple[float, ...]:
        """The times of a stage's uploads, nodes and downloads."""
        misplaced, seconds = self._misplaced[machine], self._seconds[machine]
        if misplaced[end] > misplaced[start] or not self._fits(machine, margin, start, end):
            return (math.inf,)
        host = self._host(machine)
        up, down = self._crossing(start, host, machine), self._crossing(end, machine, host)
        return up, seconds[end] - seconds[start], down

    def _fits(self, machine: str, margin: float, start: int, end: int) -> bool:
        if (cap := self._planner.caps.get(machine)) is None:
            return True
        weights, working = self._memory[start, end]
        own = self._planner.cost_model.overheads[machine]
        libraries = (own.library_nbytes + own.idle_nbytes) * (machine != self._host(machine))
        return weights + margin * working + libraries <= cap

    def _crossing_seconds(self, position: int, source: str, destination: str) -> float:
        try:
            return self._planner.profile.transfer_time(self._traffic[position], source, destination)
        except InputError:  # no link joins them
            return math.inf

    def _orders(self) -> Iterator[tuple[str, ...]]:
        """Machines of different hosts, in a row. Of identical ones, only the next unused is tried.

        The machines as they are listed come first, in case the budget allows few orders.
        """
        planner, longest = self._planner, len(self._positions) - 1
        kinds = {m: planner.profile.machine(m).same_as or m for m in planner.machines}

        def extended(order: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
            used, firsts = set(map(self._host, order)), dict[object, str]()
            for machine in (m for m in planner.machines if self._host(m) not in used):
                is_home = self._host(machine) == planner.topology.home
                firsts.setdefault((kinds[machine], planner.caps.get(machine), is_home), machine)
            return ((*order, machine) for machine in firsts.values())

        quickest = sorted(planner.machines, key=lambda m: -self._seconds[m][-1])
        by_host = {self._host(machine): machine for machine in quickest}
        listed = tuple(by_host[host] for host in planner.topology.cpus)[:longest]
        counts = doubling_counts(len(listed)) if planner.is_large_cluster else ()
        yield from (listed[:n] for n in dict.fromkeys([*counts, *range(len(listed), 0, -1)]))
        level: list[tuple[str, ...]] = [()]
        for _ in range(longest):
            level = list(islice((x for order in level for x in extended(order)), _BUDGET // 1000))
            yield from (order for order in level if order != listed[: len(order)])

    def _bytes_across(self) -> list[int]:
        """At each position, the size of what is made or given before it, and needed after it."""
        graph, count = self._planner.graph, len(self._planner.nodes)
        made = dict.fromkeys(graph.fed, 0)
        made |= {v: at for at, node in enumerate(graph.nodes, 1) for v in node.outputs}
        last = {v: at for at, node in enumerate(graph.nodes) for v in node.inputs}
        last |= dict.fromkeys(graph.results, count)
        spans = ((range(made[v], last[v] + 1), graph.nbytes(v)) for v in made.keys() & last.keys())
        return bytes_in_use(spans, count + 1)

    def _likely_positions(self) -> list[int]:
        """Those outside every group.

        Of too many, each share of the time keeps its cheapest, and those that pins need are kept.
        """
        planner = self._planner
        places = {node: at for at, node in enumerate(planner.nodes)}
        spans = (
            sorted(map(places.__getitem__, nodes)) for nodes in planner.groups.members.values()
        )
        inside = {position for span in spans for position in range(span[0] + 1, span[-1] + 1)}
        free = [position for position in range(1, len(places)) if position not in inside]
        if len(free) > _MOST_CUTS:
            totals = min(self._seconds.values(), key=lambda own: own[-1])
            bounds = [totals[-1] * share / _MOST_CUTS for share in range(_MOST_CUTS)]
            shares = groupby(free, lambda position: bisect_left(bounds, totals[position]))
            cheapest = (min(own, key=self._traffic.__getitem__) for _, own in shares)
            needed = islice(self._between_pins(), 2 * len(planner.machines))
            free = sorted({*cheapest, *needed} - inside)
        return [0, *free, len(places)]

    def _between_pins(self) -> Iterator[int]:
        """The first and last positions between a node held to one host and one held to another."""
        hosts = (set(map(self._host, self._eligible[node])) for node in self._planner.nodes)
        held = ((at, own) for at, own in enumerate(hosts) if len(own) == 1)
        for (before, one), (after, other) in pairwise(held):
            if one != other:
                yield from (before + 1, after)

    def _host(self, machine: str) -> str:
        return self._planner.topology.hosts[machine]


def _stage_memory(
    planner: Planner, positions: Sequence[int], traffic: Sequence[int]
) -> dict[tuple[int, int], tuple[int, int]]:
    """By a stage's start and end: the bytes of its weights, and its likely working memory.

    That is the most that an item's values take at once, with its neighbours' messages.
    """
    graph, resident = planner.graph, set(planner.graph.resident)
    spans = lifetimes(graph, planner.profile.record.costs[planner.profile.home])
    made = ((span, graph.nbytes(v)) for v, span in spans.items() if v not in resident)
    in_use = bytes_in_use(made, len(graph.nodes))
    pieces = [
        (end, {v for n in graph.nodes[start:end] for v in n.inputs} & resident, in_use[start:end])
        for start, end in pairwise(positions)
    ]
    found = {}
    for first, start in enumerate(positions):
        held, weights, most = set[str](), 0, 0
        for end, read, sizes in pieces[first:]:
            weights, most = weights + sum(map(graph.nbytes, read - held)), max([most, *sizes])
            held |= read
            is_alone = end - start == len(graph.nodes)
            found[start, end] = weights, most + (0 if is_alone else traffic[start] + traffic[end])
    return found


def _totals(numbers: Iterable[float]) -> list[float]:
    return list(accumulate(numbers, initial=0.0))
