"""Sweeps of a small transformer whose costs come from formulas, so that every size has a truth."""

import math

import ape
from ape.costs.context import Context, Penalties
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.links import Link
from ape.costs.overheads import Overheads
from ape.costs.records import Cost, MachineRecord, NativeTimes
from ape.costs.sweeps.grid import combinations
from ape.costs.sweeps.points import SweepPoint
from ape.graph.fingerprint import digest
from ape.graph.op_key import OpKey
from ape.graph.protocols import Layout, Work
from ape.graph.record import GraphRecord, NativeRecord, NodeRecord, ValueRecord
from tests.made_up import US, usual_points

WIDTH, HEADS = 2048, 16
GRID = {"batch": [1, 4, 16, 64], "tokens": [16, 128, 1024, 4096]}
MACHINES = {
    "cpu": MachineRecord(type="cpu", hardware={"name": "A CPU"}, versions={}),
    "gpu": MachineRecord(
        type="gpu", host="cpu", hardware={"name": "A GPU", "memory_nbytes": 8 << 30}, versions={}
    ),
}


def on_a_roofline(work):
    """2 µs, and then 500 TFLOP/s or 3 TB/s, with a rounded corner between them."""
    return 2 * US + ((work.flops / 5e14) ** 4 + (work.nbytes / 3e12) ** 4) ** 0.25


def layout_of(shape):
    strides = tuple(2 * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    strides = tuple(0 if length == 1 else each for length, each in zip(shape, strides, strict=True))
    return Layout("bfloat16", shape, strides, 2 * math.prod(shape))


def transformer(batch=1, tokens=16, layers=2, phase="prefill", seconds=on_a_roofline):
    """As in PyTorch, a batch of 1 needs no copy after attention, so later names shift."""
    new = tokens if phase == "prefill" else 1
    shapes, nodes, keys = {"ids": (batch, new)}, [], {}

    def add(op, module, inputs, shape, flops=0):
        name = f"{op}_{sum(node.op == op for node in nodes) + 1}"
        shapes[name] = shape
        layouts = tuple(layout_of(shapes[value]) for value in (*inputs, name))
        work = Work(sum(each.nbytes for each in layouts), float(flops))
        key = OpKey(op=op, job_digest=op, inputs=layouts[:-1], outputs=layouts[-1:], work=work)
        signature = digest((op, layouts))
        keys[signature] = key
        nodes.append(NodeRecord(name, op, signature, inputs, (name,), module=module))
        return name

    hidden = (batch, new, WIDTH)
    x = add("clone", "", (add("embedding", "", ("ids",), hidden),), hidden)
    for layer in range(layers):
        module, weight = f"layers.{layer}", f"weight{layer}"
        shapes[weight] = (WIDTH, WIDTH)
        x = add("linear", module, (x, weight), hidden, 2 * batch * new * WIDTH**2)
        flops = 2 * batch * new * tokens * WIDTH
        scores = add("scores", module, (x,), (batch, HEADS, new, tokens), flops)
        x = add("mix", module, (scores, x), hidden, flops)
        if batch > 1:
            x = add("clone", module, (x,), hidden)
        x = add("tanh", module, (x,), hidden)
    x = add("slice", "", (x,), (batch, max(new - 1, 1), WIDTH))
    graph = GraphRecord(
        name="transformer",
        settings={"batch": batch, "tokens": tokens, "layers": layers, "phase": phase},
        rewritten=False,
        inputs=("ids",),
        outputs=(x,),
        resident=tuple(name for name in shapes if name.startswith("weight")),
        values={k: ValueRecord("bfloat16", v, layout_of(v).nbytes) for k, v in shapes.items()},
        nodes=tuple(nodes),
        native=NativeRecord(kept_until={"embedding_1": x}, omitted_nbytes=8 * batch * tokens),
    )
    on_gpu = {
        signature: Cost(
            seconds=seconds(key.work),
            host_seconds=10 * US,
            looped_seconds=8 * US,
            workspace_nbytes=key.outputs[0].nbytes // 4 if key.op == "mix" else 0,
            samples=9,
            replayable=True,
        )
        for signature, key in keys.items()
    }
    on_cpu = dict.fromkeys(keys, Cost(reason="not measured"))
    on_cpu[nodes[-1].signature] = Cost(seconds=US, samples=9)  # as `only` leaves a GPU's host
    launches = {node.name: batch * US / 100 for node in nodes}
    penalties = Penalties(cpu_seconds=0, gpu_steps=len(nodes), seconds={"launch": launches})
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home="cpu",
        graph=graph,
        machines=MACHINES,
        costs={"cpu": on_cpu, "gpu": on_gpu},
        op_keys=keys,
        links=tuple(
            Link(source=a, destination=b, type=kind, points=usual_points(kind))
            for a, b, kind in (("cpu", "gpu", "togpu"), ("gpu", "cpu", "fromgpu"))
        ),
        overheads=dict.fromkeys(MACHINES, Overheads()),
        native_times=NativeTimes(python_seconds={x: batch * US}, runtime_seconds=0),
        contexts={"gpu": Context(all_gpu=penalties)},
    )
    return ape.Profile(record)


def sweep_of(grid=GRID, build=transformer):
    """`build` gives a profile, or the reason that there is none."""
    built = ((settings, build(**settings)) for settings in combinations(grid))
    points = [
        SweepPoint(settings, reason=made) if isinstance(made, str) else SweepPoint(settings, made)
        for settings, made in built
    ]
    return ape.Sweep(grid, points)
