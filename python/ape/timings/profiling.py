"""`ape.profile`: measure a graph's nodes on every machine, and the links between them."""

import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from numbers import Integral
from typing import get_args

from msgspec.structs import replace

from ape.cluster.cluster import Cluster
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.profile import Profile
from ape.errors import InputError
from ape.graph.fingerprint import fingerprint_of
from ape.graph.graph import Graph, program_of
from ape.graph.protocols import Runner
from ape.timings.context.measuring import measure_contexts
from ape.timings.context.sequence import time_in_sequence
from ape.timings.links.measuring import measure_links
from ape.timings.native import measure_native_times
from ape.timings.nodes.measuring import evaluation_key, looped_times
from ape.timings.nodes.node_worker import Begun
from ape.timings.overheads.measuring import measure_overheads
from ape.timings.profile_builder import ProfileBuilder
from ape.timings.session import CACHE_MODE, ProfilingSession
from ape.timings.stages import Progress, Stage, StageProgress
from ape.workers.mpi.allocation import run_on_rank_zero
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
    check_options(cpu, min_samples)

    def work() -> tuple[ProfileRecord, list[str]]:
        with start_workers(cluster, timeout_seconds) as workers:
            session = ProfilingSession(workers, graph.frontend, cpu, fresh=fresh, progress=progress)
            return measure_profile(session, graph, min_samples), session.warnings

    record, messages = run_on_rank_zero(work, partial(fingerprint_of, graph))
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return Profile(record)


def check_options(cpu: object, min_samples: object) -> None:
    if cpu not in get_args(Runner):
        raise InputError(f"cpu must be 'numpy' or 'compiled', not {cpu!r}")
    check_count(min_samples, "min_samples")


def check_count(count: object, argument: str) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"`{argument}` must be a whole number, 1 or more, not {count!r}")


def measure_profile(
    session: ProfilingSession,
    graph: Graph,
    min_samples: int = MIN_SAMPLES,
    like: ProfileRecord | None = None,
) -> ProfileRecord:
    """`like` is an earlier profile of this session, whose links and overheads serve again."""
    cluster = session.cluster
    builder = measure_graph(session, graph, [group[0] for group in cluster.groups], min_samples)
    native_times = measure_native_times(graph)
    links = like.links if like else measure_links(session, builder.largest_nbytes())
    overheads = like.overheads if like else measure_overheads(session, graph.frontend)
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        cpu_runner=session.runner,
        cache_mode=CACHE_MODE,
        home=cluster.home,
        graph=builder.graph_record(),
        machines=session.machines,
        costs={name: builder.costs_on(cluster.group_of(name)[0]) for name in cluster.machines},
        op_keys=builder.op_keys,
        links=links,
        overheads=overheads,
        native_times=native_times,
    )
    contexts = measure_contexts(session, program_of(graph), builder.graph_key(), Profile(record))
    return replace(record, contexts=contexts, notes=(*graph.notes, *session.notes()))


def measure_graph(
    session: ProfilingSession, graph: Graph, machines: Iterable[str], min_samples: int
) -> ProfileBuilder:
    """Time every node on each of `machines`. CPUs go first, to spare GPUs the nodes that crash."""
    builder, program = ProfileBuilder(graph), program_of(graph)
    key, count = evaluation_key(program), len(program.nodes)
    position = {node.name: index for index, node in enumerate(program.nodes)}

    def measure_machine(name: str, report: StageProgress) -> None:
        failed = builder.unevaluated_on(session.cluster.host_of(name))  # a GPU's inputs need them
        skipped = frozenset(each.node for each in failed)
        for event in chain(failed, looped_times(session, program, key, name, min_samples, skipped)):
            builder.add(name, event)
            if isinstance(event, Begun):
                report(event.node, position[event.node], count)
        for timed in time_in_sequence(session, graph, name, min_samples, builder):
            builder.add(name, timed)
        report("", count, count)

    ordered = sorted(machines, key=session.cluster.gpus.__contains__)
    session.run(Stage(n, session.needs(n), partial(measure_machine, n)) for n in ordered)
    return builder
