"""Profiles of real graphs with made-up costs, so that planning and running need no measuring."""

import ape
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.links import Link, Point
from ape.costs.overheads import Overheads
from ape.costs.records import Cost, MachineRecord
from ape.graph.fingerprint import with_digests
from ape.graph.graph import program_of
from ape.graph.recording import record_graph
from ape.timings.nodes.evaluating import Evaluator
from ape.workers.hardware import describe_host, devices_of
from tests.graphs import has_gpu_form

US = 1e-6
WAITING = ("Nonzero", "Unique")


def usual_cost(task, kind):
    if kind == "cpu":
        return Cost(seconds=100 * US, samples=9)
    if not has_gpu_form(task):
        return Cost(reason="it has no GPU form")
    waits = task.job.label in WAITING
    replayable = not waits and task.job.gpu_form().replayable
    return Cost(seconds=2 * US, host_seconds=20 * US, samples=9, replayable=replayable, waits=waits)


def usual_points(kind):
    """10 µs and then 1 ns for each byte. A GPU's host is busy for 4 µs of that."""
    host = None if kind == "mpi" else 4 * US
    return tuple(Point(n, 10 * US + n * 1e-9, 0, 9, host_seconds=host) for n in (0, 1 << 30))


def profile_of(
    graph, cluster, cost=usual_cost, overheads=None, real_hardware=False, points=usual_points
):
    program, layouts = program_of(graph), {}
    tasks = {task.name: task for task in program.nodes}
    for evaluated in map(Evaluator(program, "numpy").evaluate, program.nodes):
        layouts.update(zip(evaluated.node.outputs, evaluated.key.outputs, strict=True))
    machines = {
        name: MachineRecord(type=machine.type, host=machine.host, hardware={}, versions={})
        for name, machine in cluster.machines.items()
    }
    for host in cluster.cpus if real_hardware else ():
        machines |= describe_host(host, devices_of(cluster, host))
        if threads := cluster.machines[host].threads:
            machines[host].hardware["threads"] = threads
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home=cluster.home,
        graph=with_digests(record_graph(graph, layouts, lambda node: node), graph),
        machines=machines,
        costs={
            name: {node: cost(task, machine.type) for node, task in tasks.items()}
            for name, machine in machines.items()
        },
        links=tuple(
            Link(source=a, destination=b, type=kind, points=points(kind))
            for (a, b), kind in cluster.network.items()
        ),
        overheads=dict.fromkeys(machines, overheads or Overheads()),
    )
    return ape.Profile(record)


def plan_for(graph, machine="local", cluster=None, **options):
    """`machine` takes all that it can, or is a placement."""
    cluster = cluster or ape.local_cluster()
    profile = profile_of(graph, cluster, real_hardware=True)
    if isinstance(machine, str):
        able = {node: profile.cost(node, machine).reason is None for node in profile.nodes}
        machine = {node: machine if can else cluster.home for node, can in able.items()}
    return ape.place(profile, machine, **options)
