"""Seeded profiles with every feature that the simulator prices, at times of like size."""

import itertools
import random
import typing

import ape
from ape.costs.context import Context, Penalties, StepKind
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.links import Link, Point
from ape.costs.overheads import Overheads
from ape.costs.records import Cost, MachineRecord
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord

SIZES = (8, 500, 4096, 100_000, 1 << 20)


def random_profile(seed, size, hosts):
    """`hosts` has each GPU's host, and None for a CPU. Some hosts are joined only by a relay."""
    rng = random.Random(seed)
    graph = _graph(rng, size)
    gpus = [name for name, host in hosts.items() if host]
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home=next(iter(hosts)),
        graph=graph,
        machines={
            name: MachineRecord(type="gpu" if host else "cpu", host=host, hardware={}, versions={})
            for name, host in hosts.items()
        },
        costs={m: {n.name: _cost(rng, m in gpus) for n in graph.nodes} for m in hosts},
        links=tuple(_links(rng, hosts)),
        overheads={name: _overheads(rng) for name in hosts},
        contexts={gpu: _context(rng, graph) for gpu in gpus if rng.random() < 0.7},
    )
    return ape.Profile(record)


def _time(rng):
    return 10 ** rng.uniform(-6, -3.5)


def _graph(rng, size):
    values, nodes = ["x", "y", "weight"], []
    for number in range(size):
        inputs = tuple(rng.choices(values[-6:], k=rng.randint(1, 3)))
        outputs = tuple(f"v{rng.random():.8f}" for _ in range(rng.choice([1, 1, 2])))
        host_inputs, host_outputs = ((0,) * (rng.random() < 0.15) for _ in range(2))
        name = f"n{number}"
        nodes.append(NodeRecord(name, "op", name, inputs, outputs, {}, host_inputs, host_outputs))
        values += outputs
    return GraphRecord(
        name="random",
        rewritten=False,
        inputs=("x", "y", "weight"),
        resident=("weight",),
        outputs=(values[-1], rng.choice(values)),
        values={v: ValueRecord("uint8", (n := rng.choice(SIZES),), n) for v in values},
        nodes=tuple(nodes),
    )


def _cost(rng, on_gpu):
    if not on_gpu:
        return Cost(seconds=_time(rng))
    kind = rng.choices(["usual", "view", "eager", "waits"], [6, 1, 1, 1])[0]
    return Cost(
        seconds=0.0 if kind == "view" else _time(rng),
        host_seconds=_time(rng),
        replayed_seconds=rng.choice([None, _time(rng)]),
        replayable=kind in ("usual", "view"),
        waits=kind == "waits",
    )


def _links(rng, hosts):
    def link(source, destination, kind):
        points = tuple(Point(n, _time(rng), 0, 9, host_seconds=_time(rng)) for n in SIZES)
        return Link(source=source, destination=destination, type=kind, points=points)

    cpus, is_a_line = [name for name, host in hosts.items() if not host], rng.random() < 0.5
    for a, b in itertools.pairwise(cpus) if is_a_line else itertools.combinations(cpus, 2):
        yield from (link(a, b, "mpi"), link(b, a, "mpi"))
    for gpu, host in hosts.items():
        if host:
            yield from (link(host, gpu, "togpu"), link(gpu, host, "fromgpu"))


def _overheads(rng):
    """Most are zero, since what a bound leaves out would hide what it overcharges."""
    names = (name for name in Overheads.__struct_fields__ if name.endswith("_seconds"))
    return Overheads(**{name: _time(rng) for name in names if rng.random() < 0.3})


def _context(rng, graph):
    """Most penalties are negative."""
    names = {"node": graph.by_name, "launch": graph.by_name, "replay": [""], "call": [""]}

    def probes(cpu_seconds):
        seconds = {
            kind: {
                name: _time(rng) * rng.choice([-1, -1, 0.1])
                for name in names.get(kind, graph.values)
                if rng.random() < 0.7
            }
            for kind in typing.get_args(StepKind)
        }
        return Penalties(cpu_seconds=cpu_seconds, gpu_steps=rng.randint(1, 9), seconds=seconds)

    return Context(all_gpu=probes(_time(rng) / 10), mixed=rng.choice([None, probes(_time(rng))]))
