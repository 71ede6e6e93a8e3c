"""`Profile.estimate`: a whole call on one machine, put together from its nodes' costs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from ape.costs.estimating import node_times, pipeline
from ape.costs.estimating.fragmentation import steps_fit
from ape.costs.estimating.memory import RESIDENT, Kind, MemoryUse
from ape.costs.estimating.node_times import NodeTime
from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.overheads import Overheads
from ape.costs.records import INEXACT, Bound, Cost, Origin, describe_origins
from ape.errors import InputError
from ape.graph.record import GraphRecord, NodeRecord, Phase
from ape.units import format_bytes

# On a GPU: the host's "launches"; or kernels that are bound by "compute" or by memory "bandwidth";
# or other "kernels", which are too short to meet either limit or have none that ape knows.
Limit = Literal["cpu", "launches", "compute", "bandwidth", "kernels"]

_LIMITS: dict[Bound | None, Limit] = {"compute": "compute", "memory": "bandwidth"}
_NOTABLE_SHARE = 0.02  # of the time; a doubt about less than this gets no warning
# Shares of the time, for a model that takes other branches than it did when it was traced. Run
# eagerly it can look at values to skip work, and while it is captured it can't.
_SAVED_EAGERLY, _ADDED_BY_CAPTURE = 0.1, 4.0
_NEARLY_FULL = 0.95
_UNSTEADY = 1.25  # a ratio of two times


@dataclass(frozen=True, kw_only=True)
class ModuleUse:
    """One module's own part of an estimate, without its submodules'."""

    nodes: int
    seconds: float  # by which its nodes lengthen the call
    resident_nbytes: int  # weights, constants and state
    transient_nbytes: int  # inputs, activations and workspace that it holds at the peak
    phases: dict[Phase, float] = field(default_factory=dict)  # its seconds in each that it has
    memory: dict[Kind, int] = field(default_factory=dict)  # its bytes at the peak


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """One call of a graph on one machine, with its data already there. `Profile.estimate` gives it.

    If there is no time, `seconds` is infinite and `reason` says why. The memory is known even so.
    """

    machine: str
    replay: bool  # as one CUDA graph
    subject: str  # what this is an estimate of
    seconds: float
    interval: tuple[float, float]
    limit: Limit | None  # what most of the time goes on
    reason: str | None
    peak_nbytes: int
    capacity_nbytes: int | None  # the machine's memory, if the profile has it
    fits: bool | None
    origins: dict[Origin, int]  # how many nodes' times have each origin
    warnings: tuple[str, ...]
    modules: dict[str, ModuleUse] = field(repr=False)  # by path; "" is the top level
    phases: dict[Phase, float] = field(default_factory=dict, repr=False)  # the seconds in each
    memory: dict[Kind, int] = field(default_factory=dict, repr=False)  # the bytes at the peak


def estimate(record: ProfileRecord, machine: str, replay: bool) -> Estimate:
    record = record.under_capture() if replay else record
    graph, is_gpu = record.graph, record.machines[machine].type == "gpu"
    if replay and not is_gpu:
        raise InputError(f"`replay` is for a GPU's CUDA graphs, and {machine} is a CPU")
    costs = [record.costs[machine][node.signature] for node in graph.nodes]
    origins = [cost.origin for cost in costs if cost.reason is None]
    warnings = list(filter(None, [describe_origins(origins)]))

    seconds, interval, limit = math.inf, (math.inf, math.inf), None
    steps = [math.inf] * len(costs)
    if (reason := _obstacle(graph, costs, machine, is_gpu, replay)) is None:
        times = node_times.times_on(record, machine, replay)
        play = pipeline.replay_clock if replay else pipeline.eager_clock
        overheads = record.overheads.get(machine, Overheads())
        low, clock, high = ([0.0, *play(times, overheads, deviation)] for deviation in (-1, 0, 1))
        seconds, interval = clock[-1], (low[-1], high[-1])
        if _may_run_other_ops(record, replay):
            saved, added = (0.0, _ADDED_BY_CAPTURE) if replay else (_SAVED_EAGERLY, 0.0)
            interval = low[-1] / (1 + saved), high[-1] * (1 + added)
        steps = [end - start for start, end in pairwise(clock)]
        limit = _gpu_limit(times, costs, replay) if is_gpu else "cpu"
        warnings += _doubts(times, costs, steps)
        pace = None if replay else node_times.pace_on(record, machine)
        if pace and pace.slowdown > _UNSTEADY and interval[1] > _UNSTEADY * seconds:
            warnings.append(
                f"The host ran Python {pace.slowdown:.1f} times as slowly at some moments as at "
                "others, as shared cores do. This is for its mean speed, and calls will vary."
            )
        if limit == "launches" and node_times.is_projected(record, machine):
            warnings.append(
                "Launches bound this, and their times are those of the profiled host. "
                "Another host may be much quicker or slower."
            )

    memory = MemoryUse(record, machine)
    known = record.machines[machine].hardware.get("memory_nbytes")
    capacity = known if isinstance(known, int) else None
    warnings += _native_warnings(record, limit, replay)
    fits = None if capacity is None else memory.nbytes <= capacity
    if fits and capacity and graph.training and is_gpu:
        fits = steps_fit(graph, memory, capacity)
    warnings += _memory_warnings(graph, memory.nbytes, capacity, fits)
    if any(note.startswith(INEXACT) for note in record.notes):
        warnings.append("Some shapes were guessed, so the peak memory and the time may be far off.")
    # A CPU also has this flag for a node that would fit, but takes too much of its memory to time.
    if is_gpu and any("out_of_memory" in cost.flags for cost in costs):
        fits = False
    elif is_gpu and fits and _untimed(graph, costs, is_gpu):
        warnings.append("The peak memory may lack the workspace of nodes that have no time.")
    timed = list(zip(graph.nodes, steps, strict=True))
    return Estimate(
        machine=machine,
        replay=replay,
        subject=_subject(record, is_gpu),
        seconds=seconds,
        interval=interval,
        limit=limit,
        reason=reason,
        peak_nbytes=memory.nbytes,
        capacity_nbytes=capacity,
        fits=fits,
        origins=dict(Counter(origins)),
        warnings=tuple(warnings),
        modules=_modules(timed, memory, is_timed=reason is None),
        phases=_by_phase(timed),
        memory=memory.by_kind(),
    )


def _modules(
    timed: Sequence[tuple[NodeRecord, float]], memory: MemoryUse, is_timed: bool
) -> dict[str, ModuleUse]:
    nodes, held = defaultdict(list), memory.by_module()
    for node, seconds in timed:
        nodes[node.module].append((node, seconds))

    def use(path: str) -> ModuleUse:
        phases, resident = _by_phase(nodes[path]), sum(held[path][kind] for kind in RESIDENT)
        return ModuleUse(
            nodes=len(nodes[path]),
            seconds=sum(phases.values(), 0.0) if is_timed else math.inf,
            resident_nbytes=resident,
            transient_nbytes=held[path].total() - resident,
            phases=phases,
            memory=dict(held[path]),
        )

    return {path: use(path) for path in dict.fromkeys([*nodes, *held])}


def _by_phase(timed: Sequence[tuple[NodeRecord, float]]) -> dict[Phase, float]:
    phases = defaultdict[Phase, float](float)
    for node, seconds in timed:
        phases[node.phase] += seconds
    return dict(phases)


def _subject(record: ProfileRecord, is_gpu: bool) -> str:
    if node_times.runs_native_kernels(record):
        return f"{'a training step' if record.graph.training else 'the model'} in plain PyTorch"
    if is_gpu:
        return "the nodes one after another as ape's GPU kernels, not as JAX would compile them"
    form = "NumPy calls" if record.cpu_runner == "numpy" else "separately compiled code"
    return f"the nodes one after another as {form}, not as one compiled function"


def _obstacle(
    graph: GraphRecord, costs: Sequence[Cost], machine: str, is_gpu: bool, replay: bool
) -> str | None:
    """Why the call has no time, if it has none."""
    if untimed := _untimed(graph, costs, is_gpu):
        reason = f"ape has no time on {machine} for {_first_of(untimed)}: {untimed[0][1].reason}"
        return reason.rstrip(".")
    pairs = zip(graph.nodes, costs, strict=True)
    uncaptured = [(node, cost) for node, cost in pairs if not (cost.reason or cost.replayable)]
    if replay and uncaptured:
        why = ": it waits for the GPU" if uncaptured[0][1].waits else ""
        return f"a CUDA graph can't hold {_first_of(uncaptured)}{why}"
    return None


def _untimed(
    graph: GraphRecord, costs: Sequence[Cost], is_gpu: bool
) -> list[tuple[NodeRecord, Cost]]:
    """The nodes that the machine must run, and that have no time there."""
    return [
        (node, cost)
        for node, cost in zip(graph.nodes, costs, strict=True)
        if cost.reason is not None and not (is_gpu and node_times.is_python_arithmetic(graph, node))
    ]


def _first_of(nodes: Sequence[tuple[NodeRecord, Cost]]) -> str:
    first = nodes[0][0]
    place = f" in {first.module}" if first.module else ""
    return first.name + place + (f" (and {len(nodes) - 1:,} more)" if nodes[1:] else "")


def _gpu_limit(times: Sequence[NodeTime], costs: Sequence[Cost], replay: bool) -> Limit:
    busy: dict[Limit, float] = {"kernels": 0.0, "compute": 0.0, "bandwidth": 0.0}
    for time, cost in zip(times, costs, strict=True):
        busy[_LIMITS.get(cost.bound, "kernels")] += time.gpu_seconds
    if not replay and sum(time.host_seconds for time in times) > sum(busy.values()):
        return "launches"
    return max(busy, key=busy.__getitem__)


def _doubts(
    times: Sequence[NodeTime], costs: Sequence[Cost], steps: Sequence[float]
) -> Iterator[str]:
    def share(applies: Sequence[bool]) -> float:
        part = sum(step for step, doubtful in zip(steps, applies, strict=True) if doubtful)
        return part and part / sum(steps)

    if part := share(["assumed" in cost.flags for cost in costs]):
        amount = f"{part:.0%}" if part >= 0.01 else "Under 1%"
        yield f"{amount} of the time is in nodes whose work depends on values that were assumed."
    if (part := share(["contended" in cost.flags for cost in costs])) >= _NOTABLE_SHARE:
        yield f"{part:.0%} of the time was measured while other work used the machine."
    if (part := share([time.hot_only for time in times])) >= _NOTABLE_SHARE:
        yield f"{part:.0%} of the time is in nodes that read cold data, and were timed only hot."
    if mismatched := sum("mismatch" in cost.flags for cost in costs):
        yield f"The GPU's result differed from the CPU's in {mismatched:,} of the nodes."


def _may_run_other_ops(record: ProfileRecord, replay: bool) -> bool:
    times = record.native_times
    return times is not None and (times.depends_on_capture if replay else times.depends_on_tracing)


def _native_warnings(record: ProfileRecord, limit: Limit | None, replay: bool) -> Iterator[str]:
    if not node_times.runs_native_kernels(record):
        return
    if (native := record.graph.native) is None:
        yield (
            "ape didn't see `forward` run, so the peak memory frees each tensor at its last use. "
            "Python keeps some for longer."
        )
    elif native.omitted_nbytes > _NOTABLE_SHARE * _written_nbytes(record.graph):
        yield (
            f"It leaves out ops whose results ({format_bytes(native.omitted_nbytes)}) are never "
            "read. PyTorch runs them even so."
        )
    if replay and _may_run_other_ops(record, replay):
        yield (
            "`forward` takes other branches while a CUDA graph is captured, and those were not "
            "measured. They may add much work, such as a slower kernel for attention with a mask."
        )
    elif _may_run_other_ops(record, replay):
        yield (
            "`forward` takes other branches when it is not traced, and this is of the traced ops. "
            "Run eagerly, it may look at values and skip work."
        )
    if node_times.lacks_python_times(record) and limit in ("cpu", "launches"):
        yield "The model's own Python between ops was not timed, and is left out."


def _written_nbytes(graph: GraphRecord) -> int:
    return sum(map(graph.nbytes, graph.producers.keys() - graph.views.keys()))


def _memory_warnings(
    graph: GraphRecord, nbytes: int, capacity: int | None, fits: bool | None
) -> Iterator[str]:
    if unknown := sum(value not in graph.values for value in graph.producers):
        yield f"The peak memory leaves out {unknown:,} of the values, whose sizes are unknown."
    if capacity is not None and nbytes <= capacity and not fits:
        yield (
            "The peak would fit, but for the gaps between the allocator's blocks. "
            "PYTORCH_ALLOC_CONF=expandable_segments:True makes those smaller."
        )
    elif capacity is not None and _NEARLY_FULL * capacity < nbytes <= capacity:
        yield (
            "It only just fits, and may not: the peak leaves out the process's own memory "
            "and the gaps between the allocator's blocks."
        )
