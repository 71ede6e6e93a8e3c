"""The original APE's functions for timing links, as thin calls into `links`."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ape.cluster.cluster import Cluster, LinkDicts, Machines
from ape.cluster.fields import tidy
from ape.costs.links import Link, Point, by_ends
from ape.errors import InputError, UnusedInputWarning, WorkerError, unknown
from ape.frontends.theano.library import Variable
from ape.frontends.theano.original.timing_inputs import nbytes_of
from ape.graph.routes import Ends, Routes
from ape.timings.links.measuring import measure_links, time_link
from ape.timings.links.sizes import exactly
from ape.timings.profiling import check_count
from ape.timings.session import ProfilingSession
from ape.workers.mpi.allocation import run_on_rank_zero
from ape.workers.session import start_workers

_FLOAT32_NBYTES = 4


def comm_times_togpu(sizes: Iterable[int], host: str) -> list[tuple[int, float]]:
    """`[(nbytes, seconds)]` for arrays of so many float32, from a host to its first GPU."""
    return _gpu_times(sizes, host, (host, f"{host}-gpu"))


def comm_times_fromgpu(sizes: Iterable[int], host: str) -> list[tuple[int, float]]:
    """`[(nbytes, seconds)]` for arrays of so many float32, from a host's first GPU to the host."""
    return _gpu_times(sizes, host, (f"{host}-gpu", host))


def commtime_dict(
    network: LinkDicts, machines: Machines | None = None
) -> dict[Ends, dict[str, Any]]:
    """The network, each link with its `points` as `[(nbytes, seconds)]`, `intercept` and `slope`.

    Without `machines`, a CPU machine's name is its address.
    """
    if not network:
        return {}
    # A link's other keys are handed back with its times.
    with warnings.catch_warnings(action="ignore", category=UnusedInputWarning):
        cluster = Cluster(machines or _machines_in(network), network)

    def work() -> tuple[Link, ...]:
        with start_workers(cluster) as workers:
            return measure_links(ProfilingSession(workers, fresh=True))

    measured = {}
    for ends, link in by_ends(run_on_rank_zero(work)).items():
        if link.reason is not None:
            raise WorkerError(f"{' → '.join(ends)} has no times: {link.reason}")
        first, last = link.points[0], link.points[-1]
        measured[ends] = {
            **(given if isinstance(given := network[ends], Mapping) else {}),
            "type": link.type,
            "intercept": first.seconds,
            "slope": max(last.seconds - first.seconds, 0.0) / last.nbytes,
            "points": [(point.nbytes, point.seconds) for point in link.points],
        }
    return measured


def make_commtime_function(
    commtime_dict: Mapping[Ends, Mapping[str, Any]], known_shapes: Mapping[Any, Sequence[int]]
) -> Callable[[Variable, str, str], float]:
    """`f(variable, sender, receiver)`: seconds along the route, and 0 within one machine.

    A link's `points` are interpolated. Only a link with none uses its `intercept` and `slope`.
    """
    models = {ends: _model(ends, link) for ends, link in commtime_dict.items()}
    routes, machines = Routes(models), dict.fromkeys(name for ends in models for name in ends)

    def commtime(variable: Variable, sender: str, receiver: str) -> float:
        for name in (sender, receiver):
            if machines and name not in machines:
                raise unknown("machine", name, machines)
        nbytes = nbytes_of(variable, known_shapes)
        return sum((models[ends](nbytes) for ends in routes.between(sender, receiver)), 0.0)

    return commtime


def _gpu_times(sizes: Iterable[int], host: str, ends: Ends) -> list[tuple[int, float]]:
    counts = list(sizes)
    for count in counts:
        check_count(count, "sizes")
    cluster = Cluster({host: {}, f"{host}-gpu": {"type": "gpu", "host": host}})

    def work() -> list[Point]:
        with start_workers(cluster) as workers:
            nbytes = [int(count) * _FLOAT32_NBYTES for count in counts]
            return list(time_link(ProfilingSession(workers), ends, exactly(nbytes)))

    points = run_on_rank_zero(work)
    for point in points:
        for caveat in point.warnings:
            warnings.warn(f"{' → '.join(ends)}, {point.nbytes:,} bytes: {caveat}", stacklevel=3)
    return [(point.nbytes, point.seconds) for point in points]


def _machines_in(network: LinkDicts) -> dict[str, dict[str, str]]:
    machines: dict[str, dict[str, str]] = {}
    for ends, link in network.items():
        if not isinstance(ends, tuple) or len(ends) != 2:
            raise InputError(f"a link's key must be (source, destination), not {ends!r}")
        kind = tidy(str(link.get("type") if isinstance(link, Mapping) else link))
        if kind not in ("mpi", "togpu", "fromgpu"):
            raise InputError(f"link {ends} needs a 'type' of 'mpi', 'togpu' or 'fromgpu'")
        machines |= {name: machines.get(name, {}) for name in ends}
        if kind != "mpi":
            host, gpu = ends if kind == "togpu" else ends[::-1]
            machines[gpu] = {"type": "gpu", "host": host}
    for host, count in Counter(m["host"] for m in machines.values() if m).items():
        if count > 1:
            raise InputError(f"{host!r} has several GPUs, so give `machines` with each `device`")
    return machines


def _model(ends: Ends, link: Mapping[str, Any]) -> Callable[[int], float]:
    if link.get("points"):
        points = tuple(
            Point(n, seconds, 0, 0) for n, seconds in sorted(dict(link["points"]).items())
        )
        return Link(
            source=ends[0], destination=ends[1], type=link.get("type", "mpi"), points=points
        ).seconds
    if "intercept" not in link or "slope" not in link:
        raise InputError(f"link {ends} has no times; pass what `commtime_dict(network)` returns")
    return lambda nbytes: max(float(link["intercept"] + link["slope"] * nbytes), 0.0)
