"""Measuring the other nodes that some models run while a CUDA graph is captured."""

from collections.abc import Callable, Sequence

from ape.costs.formats.profile_file import Captured
from ape.costs.records import NativeTimes
from ape.errors import InputError
from ape.graph.graph import Graph
from ape.timings.made_up.outline import outline_of
from ape.timings.made_up.stages import measure_on_made_up_data
from ape.timings.native import measure_native_times
from ape.timings.selection import Selection
from ape.timings.session import ProfilingSession


def captured_graph(graph: Graph, times: NativeTimes | None) -> Graph | None:
    """None if the model takes its usual branches, or if the others can't be imported.

    In the second case, an estimate warns that they were not measured.
    """
    if not (times and times.depends_on_capture and graph.native and graph.native.captured_graph):
        return None
    try:
        captured = graph.native.captured_graph()
    except InputError:
        return None
    # A model that can tell when it is traced may have misled this import too.
    again = measure_native_times(captured) if times.depends_on_tracing else None
    return None if again and again.depends_on_capture else captured


def measure_captured(
    session: ProfilingSession,
    graph: Graph,
    gpus: Sequence[str],
    min_samples: int,
    meanwhile: Callable[[], object] = lambda: None,
) -> Captured:
    """No plan runs these nodes, so made-up data will do, whatever the profile's own nodes had."""
    selection = Selection(session.cluster, gpus)
    builder = measure_on_made_up_data(
        session,
        graph,
        outline_of(graph),
        selection,
        min_samples,
        meanwhile=meanwhile,
        only_replayed=True,
    )
    costs = builder.costs(session.cluster)
    return Captured(graph=builder.graph_record(), costs=costs, op_keys=builder.op_keys)
