"""Loading a graph and profiling it, for the commands that do both."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import ape
from ape.cli import output

if TYPE_CHECKING:
    from ape.cluster.cluster import Cluster
    from ape.costs.profile import Profile
    from ape.graph.graph import Graph
    from ape.graph.protocols import Runner

_SLOW_IMPORTS = ("ape.timings.session", "ape.timings.nodes.timers")


def measure(
    load: Callable[[], "Graph"],
    cluster: "Cluster | None",
    runner: "Runner",
    timeout: float,
    fresh: bool,
    preload: tuple[str, ...] = (),
) -> tuple["Graph", "Profile"]:
    """`preload` names modules that the graph will need, as `loading.libraries_of` gives them."""
    from ape.timings.profiling import measure_profile
    from ape.timings.session import ProfilingSession
    from ape.workers.session import needs_mpi, start_workers

    # A lone worker starts while the graph loads. Ranks wait: they could not be given the
    # environment variables that a graph file sets.
    early = load() if needs_mpi(cluster) else None
    with start_workers(cluster, timeout, preload=(*preload, *_SLOW_IMPORTS)) as workers:
        graph = early or load()
        with output.progress_bars() as progress:
            session = ProfilingSession(
                workers, graph.frontend, runner, fresh=fresh, progress=progress
            )
            return graph, ape.Profile(measure_profile(session, graph))
