"""Profiles and runs with made-up figures, for code that only reads them."""

import random

from msgspec.structs import replace

import ape
from ape.costs.formats import profile_file
from ape.costs.links import Link, Point
from ape.costs.records import Cost, MachineRecord
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord
from ape.report.timeline import predicted_spans
from ape.scheduling import run_record

HOSTILE = [
    "<script>document.title='broken'</script>",
    "\"'><img src=x onerror=\"document.title='broken'\">",
    "</style></title></svg>{{ 7*7 }}",
    "行列の積",
    "כפל מטריצות",
    "\u202eright to left\x1b[31m",
    "`a|b` @octocat [bold]$x$",
    "long" * 500,
]


def made_up_profile(names, *, name="made up", cpu="local", gpu="local-gpu", module=lambda _: ""):
    """Each node reads the one before it, and some another. Every seventh has no GPU form."""
    rng, values = random.Random(0), ["x", *names]
    nodes = tuple(
        NodeRecord(
            node,
            ("Dot", "Add", "Sum{axis=0}")[at % 3],
            f"s{at % 70}",
            (values[at], *([values[max(at - rng.randint(1, 5), 0)]] if at % 2 else [])),
            (node,),
            module=module(at),
        )
        for at, node in enumerate(names)
    )
    costs = {cpu: {}, gpu: {}}
    for at, node in enumerate(nodes[:70]):
        seconds = 1e-3 * rng.uniform(1, 9)
        costs[cpu][node.signature] = cost(seconds)
        costs[gpu][node.signature] = (
            Cost(reason=f"{node.name} has no GPU form")
            if at % 7 == 6
            else cost(seconds / 20, host_seconds=2e-5)
        )
    points = tuple(
        Point(n, 8e-6 + n / 2e10, 1e-8, 30, host_seconds=4e-6) for n in (2**k for k in range(3, 27))
    )
    record = profile_file.ProfileRecord(
        format=profile_file.FORMAT,
        version=profile_file.VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home=cpu,
        graph=GraphRecord(
            name=name,
            rewritten=True,
            inputs=("x",),
            outputs=(values[-1],),
            values=dict.fromkeys(values, ValueRecord("float32", (512, 512), 1 << 20)),
            nodes=nodes,
        ),
        machines={
            cpu: MachineRecord(type="cpu", hardware={"name": name, "threads": 4}, versions={}),
            gpu: MachineRecord(type="gpu", host=cpu, hardware={"name": name}, versions={}),
        },
        costs=costs,
        links=(
            Link(source=cpu, destination=gpu, type="togpu", points=points),
            Link(source=gpu, destination=cpu, type="fromgpu", points=points),
        ),
    )
    return ape.Profile(record)


def hostile_profile():
    return made_up_profile(
        HOSTILE, name=HOSTILE[2], cpu=HOSTILE[1], gpu=HOSTILE[4], module=HOSTILE.__getitem__
    )


def numbered(count):
    return [f"n{number}" for number in range(count)]


def cost(seconds, **fields):
    return Cost(**{"seconds": seconds, "spread_seconds": seconds / 200, "samples": 30} | fields)


def with_costs(profile, machine, **by_node):
    own = {profile.node(node).signature: each for node, each in by_node.items()}
    costs = profile.record.costs | {machine: profile.record.costs[machine] | own}
    return ape.Profile(replace(profile.record, costs=costs))


def on_the_gpu(profile):
    """The plan that puts there all that can go there."""
    cpu, gpu = profile.machines
    placement = {n: cpu if profile.cost(n, gpu).reason else gpu for n in profile.nodes}
    return ape.place(profile, placement, profile.nodes, replay=False)


def made_up_run(plan, factor=1.25, **fields):
    spans = predicted_spans(plan)
    return run_record.RunRecord(
        format=run_record.FORMAT,
        version=run_record.VERSION,
        plan=plan,
        samples=(plan.makespan * factor,),
        first_seconds=1,
        timeline=tuple(replace(s, start=s.start * factor, end=s.end * factor) for s in spans),
        **fields,
    )
