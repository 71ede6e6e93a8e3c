"""Seeded task graphs with made-up costs, and the simple placements that a user would try on them.

A shape gives each node's parents, and the chain that its author would say that the node is in.
"""

import itertools
import math
import random
from typing import NamedTuple

import ape
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.links import Link, Point
from ape.costs.overheads import Overheads
from ape.costs.records import Cost, MachineRecord
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord

SHAPES = []
SIGNATURES = 12
GPU_OVERHEADS = Overheads(launch_seconds=5e-6, replay_host_seconds=8e-6, replay_gap_seconds=1e-6)


def shape(function):
    SHAPES.append(function)
    return function


@shape
def crossed_chains(rng, size, width):
    """The chains' nodes are listed in turn, and some read another chain's latest value."""
    crossing, latest = rng.choice([0, 0.05, 0.3, 0.6]), [None] * width
    for node in range(size):
        chain = node % width
        yield [latest[chain], rng.choice(latest) if rng.random() < crossing else None], chain
        latest[chain] = node


@shape
def branches(rng, size, width):
    """Chains of unlike lengths, listed one after another, between one source and one sink."""
    starts = [1, *sorted(rng.sample(range(2, size - 1), min(width, size // 2) - 1)), size - 1]
    yield [], 0
    for chain, (start, end) in enumerate(itertools.pairwise(starts)):
        yield from (([0 if node == start else node - 1], chain) for node in range(start, end))
    yield [start - 1 for start in starts[1:]], 0


@shape
def layers(rng, size, width):
    """Each node has one to three parents, anywhere in the layer above."""
    for node in range(size):
        above = range(max(node // width - 1, 0) * width, node // width * width)
        yield rng.sample(above, min(rng.randint(1, 3), len(above))), node % width


@shape
def blocks(rng, size, width):
    """Forks and joins in a row, as in attention heads or a mixture of experts."""
    depth = rng.randint(1, 12)
    period = width * depth + 1
    for node in range(size):
        fork, offset = node // period * period, node % period
        if not offset:
            yield [node - 1 - depth * branch for branch in range(width)][::-1] if node else [], 0
        else:
            branch, step = divmod(offset - 1, depth)
            yield [node - 1 if step else fork], branch


@shape
def stencil(_, size, width):
    """Each node reads the one above it, and that one's neighbours."""
    for node in range(size):
        row, column = divmod(node, width)
        columns = [c for c in (column - 1, column, column + 1) if row and 0 <= c < width]
        yield [(row - 1) * width + c for c in columns], column


@shape
def wavefront(_, size, width):
    """Each node reads its left and upper neighbours, as in a pipeline or a stacked RNN."""
    length = -(-size // width)
    for node in range(size):
        row, column = divmod(node, length)
        yield [node - 1 if column else None, node - length if row else None], row


@shape
def tree(rng, size, _):
    """A reduction, listed depth first, with a short chain at each leaf."""
    leaf_size, numbers, chains = rng.randint(3, 12), itertools.count(), itertools.count()

    def subtree(count):
        if count <= leaf_size:
            last, chain = None, next(chains)
            for _ in range(count):
                yield [last], chain
                last = next(numbers)
            return last, chain
        left, chain = yield from subtree(count // 2)
        right, _ = yield from subtree(count - count // 2 - 1)
        yield [left, right], chain
        return next(numbers), chain

    yield from subtree(size)


class Case(NamedTuple):
    description: str
    profile: ape.Profile
    chains: list[int]  # each node's, in the order of `profile.nodes`


def generated_case(seed, size, machine_count, has_gpus=None):
    rng = random.Random(f"{seed} {size} {machine_count}")
    make, by_chance = SHAPES[seed % len(SHAPES)], rng.random() < 0.4
    has_gpus = by_chance if has_gpus is None else has_gpus
    width = min(rng.choice([3, machine_count, 2 * machine_count, math.isqrt(size), 50]), size // 4)
    parents, chains = zip(*make(rng, size, width), strict=True)
    seconds, nbytes = 10 ** rng.uniform(-4.5, -2.3), 2 ** rng.randint(7, 21)
    spread, machine_spread = rng.choice([0, 0.3, 1]), rng.choice([0, 0, 0.3])
    graph = _graph(rng, parents, [round(nbytes * rng.lognormvariate(0, spread)) for _ in chains])
    hosts = {f"h{i}": None for i in range(machine_count - has_gpus * machine_count // 2)}
    hosts |= {f"h{i}-gpu": f"h{i}" for i in range(machine_count - len(hosts))}
    times = [seconds * rng.lognormvariate(0, spread) for _ in range(SIGNATURES)]
    speedup, lacks_a_form = rng.choice([2, 10, 50]), rng.random() < 0.3

    def costs(host):
        own = [
            time * slowness
            for slowness in [rng.lognormvariate(0, machine_spread)]
            for time in times
        ]
        if host is None:
            return {f"s{i}": Cost(seconds=time) for i, time in enumerate(own)}
        return {
            f"s{i}": Cost(seconds=time / speedup, host_seconds=1e-5, replayable=True)
            for i, time in enumerate(own)
        } | ({"s0": Cost(reason="it has no GPU form")} if lacks_a_form else {})

    def used(by_signature):
        return {node.signature: by_signature[node.signature] for node in graph.nodes}

    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home="h0",
        graph=graph,
        machines={
            name: MachineRecord(type="gpu" if host else "cpu", host=host, hardware={}, versions={})
            for name, host in hosts.items()
        },
        costs={name: used(costs(host)) for name, host in hosts.items()},
        links=tuple(_links(rng, hosts)),
        overheads={name: GPU_OVERHEADS if host else Overheads() for name, host in hosts.items()},
    )
    description = f"{make.__name__.replace('_', ' ')}{', with GPUs' * has_gpus}"
    return Case(description, ape.Profile(record), list(chains))


def _graph(rng, parents, sizes):
    nodes = []
    for number, own in enumerate(parents):
        inputs = tuple(dict.fromkeys(f"n{p}" for p in own if p is not None)) or ("x",)
        signature = f"s{rng.randrange(SIGNATURES)}"
        nodes.append(NodeRecord(f"n{number}", "op", signature, inputs, (f"n{number}",)))
    used = {value for node in nodes for value in node.inputs}
    names = ["x", *(node.name for node in nodes)]
    return GraphRecord(
        name="generated",
        rewritten=False,
        inputs=("x",),
        outputs=tuple(name for name in names if name not in used)[-64:],
        values={
            v: ValueRecord("uint8", (n,), n) for v, n in zip(names, [sizes[0], *sizes], strict=True)
        },
        nodes=tuple(nodes),
    )


def _links(rng, hosts):
    def points(latency, rate, host_seconds=None):
        sizes = [8 << doubling for doubling in range(24)]
        return tuple(Point(n, latency + n / rate, 0, 9, host_seconds=host_seconds) for n in sizes)

    network = points(rng.choice([2e-6, 1e-5, 5e-5]), rng.choice([1.25e9, 5e9, 12e9]))
    bus = points(1e-5, 25e9, host_seconds=4e-6)
    for a, b in itertools.permutations([name for name, host in hosts.items() if not host], 2):
        yield Link(source=a, destination=b, type="mpi", points=network)
    for gpu, host in hosts.items():
        if host:
            yield Link(source=host, destination=gpu, type="togpu", points=bus)
            yield Link(source=gpu, destination=host, type="fromgpu", points=bus)


def as_table(profile):
    """The nearest cost table, with each link at the speed that it has for the graph's input."""
    nbytes = profile.value("x").nbytes
    return ape.CostTable(
        profile.machines,
        {n: {m: profile.compute_time(n, m) for m in profile.machines} for n in profile.nodes},
        [(parent, child, profile.value(parent).nbytes) for parent, child in profile.edges],
        {
            ends: nbytes / profile.transfer_time(nbytes, *ends)
            for ends in itertools.permutations(profile.machines, 2)
        },
    )


def round_robins(case):
    """Chains dealt out in turn: the author's, those of first parents, and unbranched paths."""
    graph = case.profile.record.graph

    def chains_by(continues):
        chains, continued, numbers = {}, set(), itertools.count()
        for node, parents in graph.parents.items():
            parent = next((p for p in parents if p not in continued and continues(p, node)), None)
            continued.add(parent)
            chains[node] = next(numbers) if parent is None else chains[parent]
        return list(chains.values())

    def is_unbranched(parent, node):
        return len(graph.children[parent]) == len(graph.parents[node]) == 1

    for chains in (case.chains, chains_by(lambda *_: True), chains_by(is_unbranched)):
        for machines in _machine_lists(case.profile):
            yield _placement(case.profile, [machines[c % len(machines)] for c in chains])


def contiguous_splits(case):
    """The graph's own order cut into even parts: by count, in two ways, and by time."""
    profile, size = case.profile, len(case.chains)
    times = (profile.compute_time(node, profile.home) for node in profile.nodes)
    *before, total = itertools.accumulate(times, initial=0)
    for machines in _machine_lists(profile):
        count = len(machines)
        yield _placement(profile, [machines[i * count // size] for i in range(size)])
        yield _placement(profile, [machines[i // -(-size // count)] for i in range(size)])
        yield _placement(profile, [machines[int(time / total * count)] for time in before])


def _machine_lists(profile):
    gpus = [name for name in profile.machines if profile.machine(name).host]
    cpus = [name for name in profile.machines if name not in gpus]
    return [profile.machines, cpus, gpus] if gpus else [cpus]


def _placement(profile, machines):
    """A node with no GPU form goes to its GPU's host."""
    return {
        node: profile.machine(machine).host if profile.cost(node, machine).reason else machine
        for node, machine in zip(profile.nodes, machines, strict=True)
    }
