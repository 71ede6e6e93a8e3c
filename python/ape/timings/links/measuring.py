"""Measuring a cluster's links: one for each two groups, and several at a time."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from ape.costs.database import CacheTable
from ape.costs.links import Link, Point
from ape.costs.records import NOT_MEASURED
from ape.errors import NoGpuFormError
from ape.graph.routes import Ends
from ape.timings.links import gpu_copies, mpi_messages
from ape.timings.links.sizes import SizeSampler, size_grid, trace
from ape.timings.session import ProfilingSession
from ape.timings.stages import Stage, StageProgress
from ape.workers import environment, host_load
from ape.workers.rpc.calls import Attempt


def measure_links(
    session: ProfilingSession, largest_nbytes: int = 0, wanted: Collection[Ends] | None = None
) -> tuple[Link, ...]:
    """The `wanted` links, by default all, over sizes that reach `largest_nbytes`."""
    network = session.cluster.network
    twins = _representatives(session, [k for k in network if wanted is None or k in wanted])
    measured = {
        (a, b): Link(source=a, destination=b, type=kind, reason=NOT_MEASURED)
        for (a, b), kind in network.items()
        if (a, b) not in twins
    }

    def work(ends: Ends, table: CacheTable[Point], step: StageProgress) -> None:
        link = measured[ends] = _measure(session, ends, largest_nbytes, table, step)
        if link.type == "togpu" and link.points:
            measured[ends] = replace(link, pinned=_block_uploads(session, ends))

    stages = [
        Stage(" → ".join(ends), session.needs(*ends), partial(work, ends, _table(session, ends)))
        for ends in dict.fromkeys(twins.values())
    ]
    session.run(stages)
    return tuple(
        measured.get((a, b)) or Link(source=a, destination=b, type=kind, same_as=twins[a, b])
        for (a, b), kind in network.items()
    )


def time_link(session: ProfilingSession, ends: Ends, sizes: SizeSampler) -> Iterator[Point]:
    """One link, at the sizes that `sizes` chooses."""
    cluster, (source, destination) = session.cluster, ends
    how = sizes, session.arrays, session.contention
    if cluster.network[ends] == "mpi":
        sender, receiver = (session.workers.ranks[name] for name in ends)
        answered = receiver.begin(mpi_messages.answer, sender.number, session.arrays)
        yield from sender.stream(mpi_messages.send_to, receiver.number, *how)
        answered()
    else:
        upward = cluster.network[ends] == "togpu"
        gpu = destination if upward else source
        device = cluster.machines[gpu].device
        yield from session.workers.of(gpu).stream(gpu_copies.copies, device, upward, *how)


def _representatives(session: ProfilingSession, links: Iterable[Ends]) -> dict[Ends, Ends]:
    """The link to measure for each. One within a host never stands for one between hosts."""
    cluster, hostname = session.cluster, session.workers.hostname
    firsts: dict[object, Ends] = {}
    return {
        (a, b): firsts.setdefault(
            (cluster.group_of(a)[0], cluster.group_of(b)[0], hostname(a) == hostname(b)), (a, b)
        )
        for a, b in links
    }


def _measure(
    session: ProfilingSession,
    ends: Ends,
    largest_nbytes: int,
    table: CacheTable[Point],
    step: StageProgress,
) -> Link:
    kind = session.cluster.network[ends]
    link = partial(Link, source=ends[0], destination=ends[1], type=kind)
    points = {point.nbytes: point for point in table.recalled.values()}
    if not points:
        table.clear()  # the link may have changed, so old points must not mix with new ones
    expected = len(size_grid(largest_nbytes))
    sizes = partial(trace, largest_nbytes=largest_nbytes, known=tuple(points.values()))
    step("", 0, expected)
    worker = session.workers.of(ends[0])  # an error in an MPI rank itself ends the job
    with contextlib.nullcontext(Attempt()) if kind == "mpi" else worker.attempt() as attempt:
        try:
            for point in time_link(session, ends, sizes):
                table.keep(str(point.nbytes), point)
                points[point.nbytes] = point
                step("", len(points), max(expected, len(points) + 1))
        except NoGpuFormError as error:  # the graph's library can't use this GPU
            return link(reason=str(error))
    if attempt.error:
        return link(reason=str(attempt.error))
    step("", len(points), len(points))
    return link(
        method=_method(session, ends), points=tuple(points[nbytes] for nbytes in sorted(points))
    )


def _block_uploads(session: ProfilingSession, ends: Ends) -> tuple[Point, ...]:
    """Nothing, if measuring fails: only a plan that streams needs these, and it then warns."""
    table, gpu = _table(session, ends, gpu_copies.BLOCK_METHOD), ends[1]
    points = sorted(table.recalled.values(), key=lambda point: point.nbytes)
    if len(points) < len(gpu_copies.BLOCK_SIZES):
        points, worker, device = [], session.workers.of(gpu), session.cluster.machines[gpu].device
        with worker.attempt():
            points = list(worker.stream(gpu_copies.block_uploads, device, session.contention))
        for point in points:
            table.keep(str(point.nbytes), point)
    return tuple(points)


def _method(session: ProfilingSession, ends: Ends) -> str:
    return mpi_messages.METHOD if session.cluster.network[ends] == "mpi" else gpu_copies.METHOD


def _table(session: ProfilingSession, ends: Ends, method: str = "") -> CacheTable[Point]:
    """A link's cost depends on the graph's array library, but not on the threads that nodes use."""
    conditions: list[object] = [method or _method(session, ends)]
    for name in ends:
        machine = session.machines[name]
        conditions += [
            {key: value for key, value in machine.hardware.items() if key != "threads"},
            [machine.versions.get(key) for key in ("ape", "python", "cuda", "cuda_driver")],
        ]
        if ignoring := machine.environment.get(host_load.IGNORE_VARIABLE):
            conditions.append(ignoring)
    if session.cluster.network[ends] == "mpi":
        conditions.append(_mpi_conditions(session, ends))
    if (library := session.arrays.library) != "numpy":  # the first release knew only NumPy's
        conditions.append([library, session.machines[ends[0]].versions.get(library)])
    return session.cache.table(Point, *conditions)


def _mpi_conditions(session: ProfilingSession, ends: Ends) -> object:
    cluster, ranks = session.cluster, session.workers.ranks
    return (
        [(cluster.address_of(name), ranks[name].hello.versions["MPI"]) for name in ends],
        cluster.mpi.args,
        environment.variables(environment.TRANSPORT),
    )
