"""The records that a profile is made of. Times are seconds and sizes are bytes."""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import Annotated, Literal

import msgspec

from ape.graph.record import Count, Record
from ape.limits import MAX_CALL_SECONDS

Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_CALL_SECONDS)]
Bound = Literal["launch", "memory", "compute"]
Curve = tuple[tuple[Annotated[float, msgspec.Meta(ge=0)], Seconds], ...]  # joined by straight lines


class Cost(Record, frozen=True, kw_only=True):
    """What a node costs on a machine, or why there is no number.

    `seconds` is a median: a CPU's time, or a GPU's device time. `host_seconds` is the time that a
    GPU's host takes to launch the node. `spread_seconds` is the samples' interquartile range.
    """

    seconds: Seconds = math.inf
    host_seconds: Seconds = 0.0
    spread_seconds: Seconds = 0.0
    samples: Count = 0
    method: str = ""
    warnings: tuple[str, ...] = ()
    reason: str | None = None  # why `seconds` is infinite
    failed: bool = False  # the node should have run here, and measuring it went wrong
    age_seconds: Seconds | None = None  # if it came from the cache, how old it was then
    bound: Bound | None = None  # which of a GPU's limits the node's work meets first
    bound_seconds: Seconds = 0.0  # the time that the node would take at that limit
    looped_seconds: Seconds | None = None  # the host's time in a loop, if since timed in sequence
    replayed_seconds: Seconds | None = None  # the GPU's, among the other nodes in a CUDA graph
    gather_seconds: tuple[Seconds, ...] = ()  # a CPU's, to close each output's gaps for a transfer
    workspace_nbytes: Count = 0  # GPU memory that the node needs while it runs, beside its results
    copies: bool = False  # on this machine, the outputs that may be views are not
    replayable: bool = False  # a CUDA graph can hold the node
    waits: bool = False  # the node waits for the GPU, so `seconds` includes the host's time

    def __post_init__(self) -> None:
        if math.isinf(self.seconds) != (self.reason is not None):
            raise ValueError("a cost needs either `seconds` or a `reason`")
        if self.reason is not None:
            # JSON has no infinity. msgspec leaves a field out only if it *is* the default.
            msgspec.structs.force_setattr(self, "seconds", math.inf)


class UploadHabits(Record, frozen=True, kw_only=True):
    """How the host's time for an upload varies. Ratios of these times scale a link's own."""

    plain: Curve = ()  # by the bytes that the call touches
    threaded: Curve = ()
    threaded_from_nbytes: Count | None = None
    rested: Curve = ()  # a threaded one's time, by how long the threads rest in each call
    waking: Curve = ()  # the seconds that the first after such a rest takes more

    def __post_init__(self) -> None:
        _check_curves(
            plain=self.plain, threaded=self.threaded, rested=self.rested, waking=self.waking
        )

    def is_threaded(self, nbytes: int) -> bool:
        return self.threaded_from_nbytes is not None and nbytes >= self.threaded_from_nbytes


class Overheads(Record, frozen=True, kw_only=True):
    """What running steps costs on a machine, beside the nodes and the links."""

    call_seconds: Seconds = 0.0  # the host's, for each call
    input_seconds: Seconds = 0.0  # and for checking each input
    seconds_per_byte: Seconds = 0.0  # of a copy in host memory
    launch_seconds: Seconds = 0.0  # the host's, until a node's first kernel is queued
    launch_gap_seconds: Seconds = 0.0  # the GPU's, between two nodes that are launched eagerly
    replay_gap_seconds: Seconds = 0.0  # and between two in a CUDA graph
    replay_seconds: Seconds = 0.0  # the GPU's, for starting a CUDA graph
    replay_host_seconds: Seconds = 0.0
    guard_seconds: Seconds = 0.0  # the host's, for checking a host value that a replay relies on
    upload_seconds: Seconds = 0.0  # the GPU's, for a tiny copy
    download_seconds: Seconds = 0.0
    upload_switch_seconds: Seconds = 0.0  # the GPU's, for turning from kernels to copies, or back
    download_switch_seconds: Seconds = 0.0
    collect_seconds: Seconds = 0.0  # the host's, for taking a download that has arrived
    # What a GPU's step, or either end of a message, costs more after so much other work.
    chill: Curve = ()
    uploads: UploadHabits | None = None
    library_nbytes: Count = 0  # GPU memory that the graph's library keeps for itself
    age_seconds: Seconds | None = None

    def __post_init__(self) -> None:
        _check_curves(chill=self.chill)


def on_curve(curve: Curve, x: float) -> float:
    """
    >>> [on_curve([(0, 0), (1, 4), (3, 6)], x) for x in (0, 0.5, 2, 9)]
    [0, 2.0, 5.0, 6]
    """
    if not curve:
        return 0.0
    index = bisect_left(curve, x, key=lambda point: point[0])
    if index in (0, len(curve)):
        return curve[max(index - 1, 0)][1]
    (x0, y0), (x1, y1) = curve[index - 1], curve[index]
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)


def _check_curves(**curves: Curve) -> None:
    for name, curve in curves.items():
        if any(a[0] >= b[0] for a, b in pairwise(curve)):
            raise ValueError(f"the pairs of `{name}` must rise in their first number")


class MachineRecord(Record, frozen=True, kw_only=True):
    type: Literal["cpu", "gpu"]
    host: str | None = None
    hardware: dict[str, str | int]
    versions: dict[str, str]
    # The variables that were set, of those that change speed.
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    same_as: str | None = None  # the member of its group that was measured in its place
