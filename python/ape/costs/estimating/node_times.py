"""What each node takes of a host and of a GPU within a whole call, and how far off that may be."""

import math
from typing import NamedTuple

from ape.costs import uncertainty
from ape.costs.estimating.cache_model import cold_shares
from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.overheads import Overheads
from ape.costs.peak_memory import memory_owners
from ape.costs.records import Cost, Pace
from ape.costs.uncached_weights import NEVER_CACHED_NBYTES, most_delays, weight_nbytes
from ape.graph.record import GraphRecord, NodeRecord

# Errors, as shares. Those that apply to a time add in quadrature.
_OF_ASSUMPTION = 0.5  # the node's work depends on values that were made up
_OF_LOOPED_LAUNCH = 0.35  # a launch that was timed only in a loop reads up to half too quick
_OF_ANOTHER_HOST = 0.4  # a GPU that is projected onto comes with a host of its own
_OF_UNKNOWN_COLD = 0.25  # cold data, and only a time with a hot cache
_OF_COLD_EXTRA = 0.5  # of the time between hot and cold, which goes by a model of the cache
_OF_PYTHON = 0.2  # of the model's Python, and of ape's own share of a node's time
# Where those two were not measured, they may fail to cancel by about this much for each node.
_UNKNOWN_PYTHON_SECONDS, _MOST_OF_UNKNOWN_PYTHON = 1e-5, 0.4

_PYTHON_NUMBERS = frozenset({"int", "float", "bool", "NoneType"})


class NodeTime(NamedTuple):
    host_seconds: float
    host_error: float
    gpu_seconds: float = 0.0  # with the gap that follows it
    gpu_error: float = 0.0
    waits: bool = False  # it starts once the GPU is idle, and holds both for `gpu_seconds`
    hot_only: bool = False  # it reads cold data, and has no time for that
    after_wait: bool = False  # the host waits for the GPU before it launches this


def times_on(record: ProfileRecord, machine: str, replay: bool) -> list[NodeTime]:
    """For each node in order. Every node that has arrays must have a time on the machine."""
    is_gpu = record.machines[machine].type == "gpu"
    times = _on_gpu(record, machine, replay) if is_gpu else _on_cpu(record, machine)
    pace = pace_on(record, machine)
    if (native := record.native_times) is not None:
        scale = pace.usual_seconds / native.pace_seconds if pace and native.pace_seconds else 1.0
        runtime_seconds = scale * native.runtime_seconds
        times = [
            _called_directly(
                time._replace(after_wait=node.name in native.after_waits),
                scale * native.python_seconds.get(node.name, 0),
                runtime_seconds,
            )
            for node, time in zip(record.graph.nodes, times, strict=True)
        ]
    if lacks_python_times(record):
        times = [_with_host_doubt(time, _UNKNOWN_PYTHON_SECONDS) for time in times]
    of_pace = math.sqrt(pace.slowdown) - 1 if pace else 0.0
    error = math.hypot(of_pace, _OF_ANOTHER_HOST if is_projected(record, machine) else 0.0)
    return [time._replace(host_error=math.hypot(time.host_error, error)) for time in times]


def is_projected(record: ProfileRecord, machine: str) -> bool:
    return any(cost.origin == "projected" for cost in record.costs[machine].values())


def pace_on(record: ProfileRecord, machine: str) -> Pace | None:
    """The pace of the machine's host, if its launches were timed beside that."""
    return next((cost.pace for cost in record.costs[machine].values() if cost.pace), None)


def runs_native_kernels(record: ProfileRecord) -> bool:
    """PyTorch's nodes are its own kernels. PyTensor's are what ape runs in their place."""
    return "torch" in record.machines[record.home].versions


def lacks_python_times(record: ProfileRecord) -> bool:
    """Whether the model has Python between its ops that was not timed."""
    times = record.native_times
    return runs_native_kernels(record) and not (times and times.python_seconds)


def _called_directly(time: NodeTime, python_seconds: float, runtime_seconds: float) -> NodeTime:
    own = max(time.host_seconds - runtime_seconds, 0.0)
    doubt = own * time.host_error + (python_seconds + time.host_seconds - own) * _OF_PYTHON
    seconds = own + python_seconds
    return time._replace(host_seconds=seconds, host_error=seconds and doubt / seconds)


def _with_host_doubt(time: NodeTime, seconds: float) -> NodeTime:
    share = min(seconds / time.host_seconds, _MOST_OF_UNKNOWN_PYTHON) if time.host_seconds else 0.0
    return time._replace(host_error=math.hypot(time.host_error, share))


def _on_cpu(record: ProfileRecord, machine: str) -> list[NodeTime]:
    costs = {node.name: record.costs[machine][node.signature] for node in record.graph.nodes}
    delays = {
        node: delay
        for node, delay in most_delays(record.graph, costs).items()
        if weight_nbytes(record.graph, node) <= NEVER_CACHED_NBYTES
    }

    def time_of(cost: Cost, delay: float) -> NodeTime:
        is_looped = cost.looped_seconds is None
        least = uncertainty.OUT_OF_CONTEXT if is_looped else uncertainty.ON_HOST
        cold = delay / cost.seconds if is_looped and delay else 0.0
        error = _widened(math.hypot(uncertainty.of_node(cost, least), _OF_COLD_EXTRA * cold), cost)
        return NodeTime(cost.seconds, error, hot_only=cold > 1)

    return [time_of(cost, delays.get(node, 0.0)) for node, cost in costs.items()]


def _on_gpu(record: ProfileRecord, gpu: str, replay: bool) -> list[NodeTime]:
    graph, costs, machine = record.graph, record.costs[gpu], record.machines[gpu]
    overheads = record.overheads.get(gpu, Overheads())
    l2_nbytes = machine.hardware.get("l2_nbytes", 0)
    shares = cold_shares(
        graph, memory_owners(graph, costs), l2_nbytes if isinstance(l2_nbytes, int) else 0
    )
    eager_gap = max(overheads.launch_gap_seconds - overheads.replay_gap_seconds, 0.0)
    times = []
    for node, cold_share in zip(graph.nodes, shares, strict=True):
        cost = costs[node.signature]
        if cost.reason is None:
            time = _launched(cost, cold_share, overheads.replay_gap_seconds)
            if time.gpu_seconds and not (replay or time.waits):
                time = time._replace(gpu_seconds=time.gpu_seconds + eager_gap)
        else:  # arithmetic on Python's numbers, which is too quick to matter if it has no time
            on_host = record.costs[machine.host or record.home][node.signature]
            time = NodeTime(0.0 if on_host.reason else on_host.seconds, uncertainty.OUT_OF_CONTEXT)
        times.append(time)
    return times


def is_python_arithmetic(graph: GraphRecord, node: NodeRecord) -> bool:
    """Whether the node has no arrays, so that the host runs it wherever the model is."""
    values = [graph.values.get(name) for name in (*node.inputs, *node.outputs)]
    return all(each and not each.shape and each.dtype in _PYTHON_NUMBERS for each in values)


def _launched(cost: Cost, cold_share: float, gap_seconds: float) -> NodeTime:
    least = _OF_LOOPED_LAUNCH if cost.looped_seconds is None else uncertainty.OUT_OF_CONTEXT
    contended = "contended" in cost.flags
    host_error = uncertainty.CONTENDED if contended else uncertainty.with_origin(least, cost)
    if cost.waits:
        seconds = max(cost.seconds, cost.host_seconds)
        error = math.hypot(host_error, cost.projection_error)
        return NodeTime(0.0, 0.0, seconds, _widened(error, cost), waits=True)
    if not cost.seconds:  # a view
        return NodeTime(cost.host_seconds, host_error)
    error, hot_only = uncertainty.of_node(cost, uncertainty.ON_GPU), False
    if cost.replayed_seconds is not None:
        seconds = cost.replayed_seconds
    elif cost.cold_seconds is None:
        seconds, hot_only = cost.seconds + gap_seconds, cold_share > 0
        error = math.hypot(error, cold_share * _OF_UNKNOWN_COLD)
    else:
        # A cold time below the hot one left its writes in the cache, for the next node to pay for.
        extra = cold_share * max(cost.cold_seconds - cost.seconds, 0.0)
        seconds = cost.seconds + extra + gap_seconds
        error = math.hypot(error, _OF_COLD_EXTRA * extra / seconds)
    return NodeTime(cost.host_seconds, host_error, seconds, _widened(error, cost), False, hot_only)


def _widened(error: float, cost: Cost) -> float:
    assumed = _OF_ASSUMPTION if "assumed" in cost.flags else 0.0
    return uncertainty.with_origin(math.hypot(error, assumed), cost)
