"""`ape.profile`: measure a graph's nodes on every machine, and the links between them."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import get_args

import apecore
from ape.cluster.cluster import Cluster
from ape.costs.links import Link
from ape.costs.profile import Profile
from ape.costs.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.records import MachineRecord
from ape.errors import InputError, WorkerError
from ape.graph.frontend import Frontend, Runner
from ape.graph.graph import Graph, program_of
from ape.graph.routes import Ends
from ape.timings.findings import Findings
from ape.timings.links import measure_gpu_link, size_grid
from ape.timings.nodes import measure_nodes
from ape.timings.stopwatches import CpuStopwatch, GpuStopwatch
from ape.timings.survey import Begun
from ape.workers.hardware import describe_cpu, describe_gpu, local_cluster
from ape.workers.process import Worker

# Called with a stage (a machine or a link), the item in hand, items done and items in all.
Progress = Callable[[str, str, int, int], None]


def profile(
    graph: Graph,
    cluster: Cluster | None = None,
    *,
    cpu: Runner = "numpy",
    min_samples: int = 3,
    timeout_seconds: float = 600,
    progress: Progress | None = None,
) -> Profile:
    """Measure `graph` on `cluster`, by default this host's CPU and GPUs.

    `cpu="compiled"` times the graph library's compiled code for each node. A node that crashes
    its worker, or takes longer than `timeout_seconds`, gets a reason in place of a time.
    """
    if not isinstance(graph, Graph):
        raise InputError(
            f"ape.profile takes a Graph, not a {type(graph).__name__}; "
            "make one with ape.load_graph or ape.from_theano"
        )
    if cpu not in get_args(Runner):
        raise InputError(f"cpu must be 'numpy' or 'compiled', not {cpu!r}")
    if not 0 < timeout_seconds < 1e6:
        raise InputError(f"the timeout must be between 0 and 1e6 seconds, not {timeout_seconds}")
    notes = []
    if cluster is None:
        cluster = local_cluster()
        if not cluster.gpus:
            notes.append(f"No GPU was profiled: {apecore.why_no_device()}.")
    if len(cluster.cpus) > 1:
        raise InputError("only one CPU machine can be profiled")
    report = progress or (lambda *_: None)
    findings = Findings(graph)
    threads = cluster.machines[cluster.home].threads
    with Worker(threads=threads, timeout_seconds=timeout_seconds) as worker:
        machines = {
            name: worker.call(_describe, cluster, name, graph.frontend, cpu)
            for name in cluster.machines
        }
        for name in (*cluster.cpus, *cluster.gpus):
            _measure_machine(worker, graph, cluster, name, cpu, min_samples, findings, report)
        sizes = size_grid(findings.largest_nbytes())
        links = tuple(
            _measure_link(worker, cluster, ends, sizes, report) for ends in cluster.network
        )
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        cpu_runner=cpu,
        cache_mode="hot",
        notes=tuple(notes),
        graph=findings.graph_record(),
        machines=machines,
        costs={name: findings.costs_on(name) for name in machines},
        links=links,
    )
    return Profile(record)


def _describe(cluster: Cluster, name: str, frontend: Frontend, runner: Runner) -> MachineRecord:
    machine, versions = cluster.machines[name], frontend.versions(runner)
    if machine.type == "gpu":
        return describe_gpu(machine.device, cluster.host_of(name), versions)
    return describe_cpu(versions)


def _measure_machine(
    worker: Worker,
    graph: Graph,
    cluster: Cluster,
    name: str,
    runner: Runner,
    min_samples: int,
    findings: Findings,
    report: Progress,
) -> None:
    program, machine = program_of(graph), cluster.machines[name]
    stopwatch = (
        GpuStopwatch(machine.device, min_samples)
        if machine.type == "gpu"
        else CpuStopwatch(min_samples)
    )
    lost = findings.lost_on(cluster.host_of(name))  # a GPU's inputs are computed by its host
    for casualty in lost:
        findings.add(name, casualty)
    position = {task.name: index for index, task in enumerate(program.tasks)}
    skipped = frozenset(casualty.node for casualty in lost)
    for event in measure_nodes(worker, program, runner, stopwatch, lost=skipped):
        findings.add(name, event)
        if isinstance(event, Begun):
            report(name, event.node, position[event.node], len(position))
    report(name, "", len(position), len(position))


def _measure_link(
    worker: Worker, cluster: Cluster, ends: Ends, sizes: list[int], report: Progress
) -> Link:
    source, destination = ends
    link_type = cluster.network[ends]
    device = cluster.machines[destination if link_type == "togpu" else source].device
    link = partial(Link, source=source, destination=destination, type=link_type)
    points = []
    try:
        for point in worker.stream(measure_gpu_link, device, link_type, sizes):
            points.append(point)
            report(f"{source} → {destination}", "", len(points), len(sizes))
    except WorkerError as error:
        worker.close()
        return link(reason=str(error))
    return link(method="host clock, to completion, ordinary memory", points=tuple(points))
