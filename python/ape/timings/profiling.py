"""`ape.profile`: measure a graph's nodes on every machine, and the links between them."""

import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache, partial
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
from ape.timings.captured import captured_graph, measure_captured
from ape.timings.compiled import is_compiling, measure_compiled
from ape.timings.context.measuring import measure_contexts
from ape.timings.context.sequence import time_in_sequence
from ape.timings.links.measuring import measure_links
from ape.timings.loop_bodies import with_loop_bodies
from ape.timings.made_up.assumptions import notes_on
from ape.timings.made_up.choosing import DataChoice, check_choice, outline_if_chosen
from ape.timings.made_up.stages import measure_on_made_up_data
from ape.timings.native import measure_native_times
from ape.timings.nodes.measuring import evaluation_key, looped_times
from ape.timings.nodes.node_worker import Begun
from ape.timings.overheads.measuring import measure_overheads
from ape.timings.profile_builder import ProfileBuilder
from ape.timings.selection import Selection
from ape.timings.session import CACHE_MODE, ProfilingSession
from ape.timings.stages import Progress, Stage, StageProgress
from ape.workers.mpi.allocation import run_on_rank_zero
from ape.workers.session import start_workers

MIN_SAMPLES = 3

_MOST_LINK_NBYTES = 256 << 20  # on made-up data; a larger value's time follows from the bandwidth


def profile(
    graph: Graph,
    cluster: Cluster | None = None,
    *,
    only: Iterable[str] | None = None,
    data: DataChoice = "auto",
    cpu: Runner = "numpy",
    compile: bool | None = None,
    min_samples: int = MIN_SAMPLES,
    timeout_seconds: float = 600,
    fresh: bool = False,
    progress: Progress | None = None,
) -> Profile:
    """Measure `graph` on `cluster`, by default this host's CPU and GPUs.

    `only` names the machines to measure; on others the reason is "not measured". With
    `data="real"` the graph is evaluated, and GPUs' results are checked. With `"made-up"` each
    distinct node is timed alone, which `"auto"` chooses if the weights are large or missing.

    `compile` also times the whole graph as one compiled function, which a plan may then choose.
    That is the default for PyMC models and with `cpu="compiled"`, which compiles each node alone.

    A node that crashes its worker, or takes longer than `timeout_seconds`, gets a reason in place
    of a time. What was measured before comes from the cache, unless `fresh`. In a program that runs
    under `mpiexec`, every rank must call this; the ranks are the cluster, and all get the profile.
    """
    if not isinstance(graph, Graph):
        raise InputError(
            f"ape.profile takes a Graph, not a {type(graph).__name__}; "
            "make one with ape.load_graph or ape.from_theano"
        )
    check_options(cpu, min_samples)
    check_choice(graph, data)
    compile = is_compiling(graph, compile, cpu)

    def work() -> tuple[ProfileRecord, list[str]]:
        with start_workers(cluster, timeout_seconds, (graph.frontend.arrays.library,)) as workers:
            session = ProfilingSession(workers, graph.frontend, cpu, fresh=fresh, progress=progress)
            record = measure_profile(
                session, graph, min_samples, only=only, data=data, compile=compile
            )
            return record, session.warnings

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
    *,
    only: Iterable[str] | None = None,
    data: DataChoice = "auto",
    compile: bool = False,
    meanwhile: Callable[[], object] = lambda: None,
) -> ProfileRecord:
    """`like` is an earlier profile of this session, whose links and overheads serve again.

    `meanwhile` may be called once, while this process waits for a GPU's times on made-up data.
    """
    cluster = session.cluster
    selection = Selection(cluster, only)
    outline = outline_if_chosen(graph, data)
    # This needs no worker, so it goes first, while a new one is still importing its libraries.
    native_times = measure_native_times(graph)
    import_captured = cache(partial(captured_graph, graph, native_times))
    if outline:
        builder = measure_on_made_up_data(
            session,
            graph,
            outline,
            selection,
            min_samples,
            meanwhile=lambda: import_captured() or meanwhile(),
        )
        largest_nbytes = min(builder.largest_nbytes(), _MOST_LINK_NBYTES)
    else:
        builder = measure_graph(session, graph, selection.machines, min_samples, selection)
        largest_nbytes = builder.largest_nbytes()
    captured = import_captured() if selection.gpus else None
    links = like.links if like else measure_links(session, largest_nbytes, selection.links())
    involved = selection.involved()
    overheads = like.overheads if like else measure_overheads(session, graph.frontend, involved)
    key = builder.graph_key() if compile and cluster.home in selection.cpus else None
    compiled = measure_compiled(session, graph, key, min_samples)
    if own := compiled and overheads.get(cluster.home):
        overheads = overheads | {cluster.home: replace(own, compiled=compiled)}
    recorded = builder.graph_record()
    if not outline:
        recorded = with_loop_bodies(session, program_of(graph), recorded, builder)
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        cpu_runner=session.runner,
        cache_mode=CACHE_MODE,
        home=cluster.home,
        made_up=outline is not None,
        graph=recorded,
        machines=session.machines,
        costs=builder.costs(cluster),
        op_keys=builder.op_keys,
        links=links,
        overheads=overheads,
        native_times=native_times,
        captured=measure_captured(session, captured, selection.gpus, min_samples, meanwhile)
        if captured
        else None,
    )
    if outline:
        return replace(record, notes=(*graph.notes, *notes_on(outline), *session.notes()))
    contexts = measure_contexts(session, program_of(graph), builder.graph_key(), Profile(record))
    return replace(record, contexts=contexts, notes=(*graph.notes, *session.notes()))


def measure_graph(
    session: ProfilingSession,
    graph: Graph,
    machines: Iterable[str],
    min_samples: int,
    selection: Selection | None = None,
) -> ProfileBuilder:
    """Time every node on each of `machines`. CPUs go first, to spare GPUs the nodes that crash.

    Each of the selection's `hosts` then times the nodes that its GPUs can't run.
    """
    builder, program, cluster = ProfileBuilder(graph), program_of(graph), session.cluster
    key, count = evaluation_key(program), len(program.nodes)
    position = {node.name: index for index, node in enumerate(program.nodes)}
    hosts = {host: selection.gpus_of(host) for host in selection.hosts} if selection else {}
    waiting = [gpu for gpus in hosts.values() for gpu in gpus]  # for their hosts' times

    def in_loops(name: str, unwanted: frozenset[str], report: StageProgress) -> None:
        # A GPU's inputs are evaluated on its host.
        sources = hosts.get(name, [cluster.host_of(name)])
        failed = [each for source in sources for each in builder.unevaluated_on(source)]
        skipped = frozenset(each.node for each in failed)
        events = looped_times(session, program, key, name, min_samples, skipped, unwanted)
        for event in chain(failed, events):
            builder.add(name, event)
            if isinstance(event, Begun):
                report(event.node, position[event.node], count)

    def in_sequence(name: str, report: StageProgress) -> None:
        for timed in time_in_sequence(session, graph, name, min_samples, builder):
            builder.add(name, timed)
        report("", count, count)

    def measure_machine(name: str, report: StageProgress) -> None:
        in_loops(name, frozenset(), report)
        if name not in waiting:
            in_sequence(name, report)

    def measure_host(name: str, report: StageProgress) -> None:
        if nodes := builder.untimed_on(hosts[name]):
            required = {
                node.signature for node in builder.graph_record().nodes if node.name in nodes
            }
            in_loops(name, frozenset(builder.op_keys) - required, report)
            report("", count, count)

    ordered = sorted(machines, key=cluster.gpus.__contains__)
    for work, names in ((measure_machine, ordered), (measure_host, hosts), (in_sequence, waiting)):
        session.run(Stage(name, session.needs(name), partial(work, name)) for name in names)
    return builder
