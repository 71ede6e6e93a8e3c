"""Where and when each node runs, and the file that holds that."""

import math
import sys
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import Annotated, Any, Literal, Self

from msgspec import Meta, field

from ape.costs.formats import documents
from ape.costs.records import MachineRecord
from ape.errors import InputError
from ape.files import PathLike, write_atomically
from ape.graph.record import Count, Record, ValueRecord
from ape.graph.settings import Setting
from ape.scheduling import modules
from ape.scheduling.lowering.prefetching import Streaming
from ape.scheduling.plan_checks import check_plan
from ape.units import format_seconds

FORMAT = "ape-plan"
VERSION = 1

Time = Annotated[float, Meta(ge=0, le=sys.float_info.max)]  # seconds, or a cost table's own unit


class ScheduledNode(Record, frozen=True):
    node: str
    start: Time
    end: Time


class Transfer(Record, frozen=True):
    """What `node` made, on its way to the machine of `consumer`.

    Only a plan from a profile has `value` and `nbytes`. There a transfer crosses one link, `node`
    is empty for an input of the graph, and `consumer` is empty for an output.
    """

    node: str
    consumer: str
    source: str
    destination: str
    start: Time
    end: Time
    value: str = ""
    nbytes: Count = 0


class PlannedMachine(Record, frozen=True):
    """A machine as it was profiled."""

    hardware: str
    host: str | None = None  # of a GPU
    threads: Count | None = None  # of a CPU


def planned_machine(machine: MachineRecord) -> PlannedMachine:
    name, threads = machine.hardware.get("name", ""), machine.hardware.get("threads")
    return PlannedMachine(str(name), machine.host, int(threads or 0) or None)


class Pipeline(Record, frozen=True, kw_only=True):
    """What a plan for throughput adds. Each host goes on to the next item once its part is done."""

    period_seconds: Time  # for each item, in the steady state
    interval: tuple[Time, Time]  # around that
    bottleneck: str  # what is busy for longest: a machine, a link as in "a → b", or "the caller"
    last_host: str  # where outputs end, in place of the home machine
    overlaps_copies: bool = False  # its one GPU computes while other items cross its link


class CompiledAlternative(Record, frozen=True, kw_only=True):
    """The whole graph as one compiled function on the home machine."""

    compiler: str
    seconds: Time  # measured
    node_by_node_seconds: Time | None = None  # predicted, on the same machine
    is_chosen: bool = False  # the plan runs it, so its nodes' own times are only proportions


class Execution(Record, frozen=True, kw_only=True):
    """What a plan from a profile adds: what it is for, and how to run it."""

    seconds: Time  # of a whole call, from inputs on the home machine to outputs there
    interval: tuple[Time, Time] | None = None  # around `seconds`; older plans have none
    limit: Literal["cpu", "gpu", "launches", "transfers"]  # what most of that goes to
    graph: str
    graph_fingerprint: str
    settings: dict[str, Setting] = field(default_factory=dict)
    inputs: dict[str, ValueRecord]
    home: str
    machines: dict[str, PlannedMachine]
    links: tuple[tuple[str, str], ...]
    cpu_runner: Literal["numpy", "compiled"]
    sequence: tuple[str, ...]  # one order of all the nodes, which every host keeps to
    replay: bool  # whether segments of GPU nodes are replayed as CUDA graphs
    never_replayed: tuple[str, ...] = ()  # GPU nodes that a CUDA graph can't hold
    peak_nbytes: dict[str, Count]  # by machine
    warnings: tuple[str, ...] = ()  # why the prediction may be off
    weights: dict[str, str] = field(default_factory=dict)  # see `modules.weight_machines`
    streaming: dict[str, Streaming] = field(default_factory=dict)  # by GPU
    streamed_weights: dict[str, str] = field(default_factory=dict)  # by path, each one's value
    pipeline: Pipeline | None = None
    compiled: CompiledAlternative | None = None  # if the profile has that

    @property
    def is_compiled(self) -> bool:
        return self.compiled is not None and self.compiled.is_chosen


class Plan(Record, frozen=True, kw_only=True):
    """Get one from `ape.schedule`, `ape.place` or `Plan.load`. Its times are predictions."""

    format: str
    version: int
    method: str
    costs_fingerprint: str
    order: dict[str, tuple[ScheduledNode, ...]]  # by machine
    transfers: tuple[Transfer, ...]
    alternatives: dict[str, Time]  # the makespan with all that can go on each machine there
    bound: Time | None = None  # from the exact method: no plan is shorter than this
    execution: Execution | None = None  # a plan for a cost table has none, and can't be run

    def __post_init__(self) -> None:
        planned = Counter(scheduled.node for own in self.order.values() for scheduled in own)
        for node, count in planned.items():
            if count > 1:
                raise InputError(f"node {node!r} is planned twice")

    @property
    def placement(self) -> dict[str, str]:
        return {scheduled.node: machine for machine, own in self.order.items() for scheduled in own}

    @property
    def makespan(self) -> float:
        if self.execution:
            return self.execution.seconds
        return max((scheduled.end for own in self.order.values() for scheduled in own), default=0.0)

    @property
    def interval(self) -> tuple[float, float]:
        """The low and high times between which most runs should fall.

        A cost table's numbers are exact, so its plan has the makespan twice. A plan that was saved
        without an interval has `(0, math.inf)`.
        """
        if self.execution:
            return self.execution.interval or (0.0, math.inf)
        return self.makespan, self.makespan

    @property
    def period(self) -> float:
        """The time for each item of a long `map`. Only a plan for throughput overlaps its items."""
        pipeline = self.execution and self.execution.pipeline
        return pipeline.period_seconds if pipeline else self.makespan

    def to_device_map(self, devices: Mapping[str, int | str] | None = None) -> dict[str, int | str]:
        """Where the model's weights are, as accelerate's `device_map`.

        `devices` names each machine's device. By default home is "cpu", and its GPUs count from 0.
        """
        return modules.device_map(self.execution, devices)

    def split_points(self) -> dict[str, Any]:
        """The modules at which later stages begin, for `torch.distributed.pipelining`."""
        return modules.split_points(self.execution, set(self.placement.values()))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return documents.load(path, cls, FORMAT, VERSION, check_plan)

    def save(self, path: PathLike) -> None:
        write_atomically(path, documents.encode(self))

    def to_records(self) -> list[dict[str, Any]]:
        """A dict for each node, with its machine and its predicted start and end, by start."""
        rows = (
            {
                "node": scheduled.node,
                "machine": machine,
                "start": scheduled.start,
                "end": scheduled.end,
            }
            for machine, own in self.order.items()
            for scheduled in own
        )
        return sorted(rows, key=itemgetter("start"))

    def _repr_html_(self) -> str:
        from ape.report.notebook import plan_html

        return plan_html(self)

    def __repr__(self) -> str:
        time = format_seconds(self.makespan) if self.execution else f"{self.makespan:g}"
        return f"<Plan by {self.method}: {len(self.placement)} nodes in {time}>"
