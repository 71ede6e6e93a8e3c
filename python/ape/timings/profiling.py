"""`ape.profile`: measure a graph's nodes on every machine, and the links between them."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from numbers import Integral
from typing import get_args

from ape.cluster.cluster import Cluster
from ape.costs.database import Shelf
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.profile import Profile
from ape.costs.records import Cost
from ape.errors import ApeError, InputError
from ape.graph.graph import Graph, program_of
from ape.graph.protocols import Runner
from ape.timings.context import sequence
from ape.timings.links.measuring import measure_links
from ape.timings.nodes.node_worker import Begun, Timed
from ape.timings.nodes.supervising import measure_nodes
from ape.timings.nodes.timers import CpuStopwatch, GpuStopwatch
from ape.timings.overheads.measuring import measure_overheads
from ape.timings.profile_builder import Findings
from ape.timings.session import CACHE_MODE, Campaign
from ape.timings.stages import Progress, Step, Turn
from ape.workers.mpi.allocation import together
from ape.workers.mpi.remote import JobLostError
from ape.workers.session import start_workers

MIN_SAMPLES = 3


def profile(
    graph: Graph,
    cluster: Cluster | None = None,
    *,
    cpu: Runner = "numpy",
    min_samples: int = MIN_SAMPLES,
    timeout_seconds: float = 600,
    fresh: bool = False,
    progress: Progress | None = None,
) -> Profile:
    """Measure `graph` on `cluster`, by default this host's CPU and GPUs.

    `cpu="compiled"` times the graph library's compiled code for each node. A node that crashes
    its worker, or takes longer than `timeout_seconds`, gets a reason in place of a time. What was
    measured before comes from the cache, unless `fresh`. In a program that runs under `mpiexec`,
    every rank must call this; the ranks are the cluster, and all get the profile.
    """
    if not isinstance(graph, Graph):
        raise InputError(
            f"ape.profile takes a Graph, not a {type(graph).__name__}; "
            "make one with ape.load_graph or ape.from_theano"
        )
    if cpu not in get_args(Runner):
        raise InputError(f"cpu must be 'numpy' or 'compiled', not {cpu!r}")
    check_count(min_samples, "min_samples")

    def work() -> tuple[ProfileRecord, list[str]]:
        with start_workers(cluster, timeout_seconds) as workers:
            campaign = Campaign(workers, graph.frontend, cpu, fresh=fresh, progress=progress)
            return measure_profile(campaign, graph, min_samples), campaign.doubts

    record, doubts = together(work, partial(fingerprint, graph))
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Profile(record)


def fingerprint(graph: Graph) -> str:
    """A hash of a graph's jobs and of its inputs' shapes."""
    program = program_of(graph)
    jobs = [(task.job.description, task.args) for task in program.tasks]
    layouts = [graph.frontend.layout(graph.samples[value]).shape for value in graph.inputs]
    return hashlib.sha256(repr((jobs, layouts)).encode()).hexdigest()


def check_count(count: object, argument: str) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"`{argument}` must be a whole number, 1 or more, not {count!r}")


def measure_profile(
    campaign: Campaign, graph: Graph, min_samples: int = MIN_SAMPLES
) -> ProfileRecord:
    cluster = campaign.cluster
    findings = measure_graph(campaign, graph, [group[0] for group in cluster.groups], min_samples)
    links = measure_links(campaign, findings.largest_nbytes())
    overheads = measure_overheads(campaign, graph.frontend)
    return ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        cpu_runner=campaign.runner,
        cache_mode=CACHE_MODE,
        home=cluster.home,
        notes=campaign.notes(),
        graph=findings.graph_record(),
        machines=campaign.machines,
        costs={name: findings.costs_on(cluster.group_of(name)[0]) for name in cluster.machines},
        links=links,
        overheads=overheads,
    )


def measure_graph(
    campaign: Campaign, graph: Graph, machines: Iterable[str], min_samples: int
) -> Findings:
    """Every node on each of `machines`. CPUs go first, to spare GPUs the nodes that crash."""
    findings, turns = Findings(graph), []
    for name in sorted(machines, key=campaign.cluster.gpus.__contains__):
        shelf = campaign.shelf(Cost, name)
        work = partial(_measure_machine, campaign, graph, name, min_samples, shelf, findings)
        turns.append(Turn(name, campaign.needs(name), work))
    campaign.run(turns)
    return findings


def _measure_machine(
    campaign: Campaign,
    graph: Graph,
    name: str,
    min_samples: int,
    shelf: Shelf[Cost],
    findings: Findings,
    step: Step,
) -> None:
    program, machine = program_of(graph), campaign.cluster.machines[name]
    stopwatch = (
        GpuStopwatch(machine.device, min_samples)
        if machine.type == "gpu"
        else CpuStopwatch(min_samples)
    )
    known = {key: cost for key, cost in shelf.recalled.items() if cost.samples >= min_samples}
    findings.recall(name, known)
    lost = findings.lost_on(campaign.cluster.host_of(name))  # a GPU's inputs come from its host
    for casualty in lost:
        findings.add(name, casualty)
    skipped = frozenset(casualty.node for casualty in lost)
    position = {task.name: index for index, task in enumerate(program.tasks)}
    worker = campaign.workers.of(name)
    for event in measure_nodes(
        worker, program, campaign.runner, stopwatch, frozenset(known), skipped
    ):
        findings.add(name, event)
        match event:
            case Begun(node):
                step(node, position[node], len(position))
            case Timed(signature, cost) if cost.reason is None:
                shelf.keep(signature, cost)
    for timed in _time_in_sequence(campaign, graph, name, min_samples, findings):
        findings.add(name, timed)
        shelf.keep(timed.signature, timed.cost)
    step("", len(position), len(position))


def _time_in_sequence(
    campaign: Campaign, graph: Graph, name: str, min_samples: int, findings: Findings
) -> Iterator[Timed]:
    """If this can't be done, the times from the loops stand, and their method says so."""
    cluster = campaign.cluster
    host, own = cluster.host_of(name), findings.costs_by_node(name)
    due: dict[str, list[str]] = {}
    for node, cost in own.items():
        if cost.reason is None and cost.looped_seconds is None:
            due.setdefault(findings.reported(name, node), []).append(node)
    on_host = findings.costs_by_node(name if name == host else cluster.group_of(host)[0])
    costs = [on_host[node] if cost.reason else cost for node, cost in own.items()]
    if not due or sum(max(c.seconds, c.host_seconds) for c in costs) > sequence.LONGEST_SECONDS:
        return
    alone = Cluster({each: cluster.machines[each] for each in (host, name)})
    worker = campaign.workers.of(name)
    record = findings.graph_record()
    arguments = program_of(graph), record, alone, own, campaign.runner, min_samples
    try:
        [readings] = worker.stream(sequence.readings, *arguments)
    except JobLostError:
        raise
    except ApeError:
        worker.renew()
        return
    for signature, nodes in due.items():
        yield Timed(
            signature, sequence.revised(own[nodes[0]], nodes, readings, on_gpu=name != host)
        )
