"""What running a plan measured, and the file that holds that."""

import statistics
from typing import Literal, Self

from ape.costs.formats import documents
from ape.files import PathLike, write_atomically
from ape.graph.record import Record
from ape.scheduling.plan import Plan, Time
from ape.scheduling.plan_checks import check_run

FORMAT = "ape-run"
VERSION = 1

# What a run's outputs can be checked against.
OWN_LIBRARY, UNSPLIT = "the graph's own library", "the unsplit graph"


class Span(Record, frozen=True):
    """A measured interval in a call. A lane is a machine, or a link as `source → destination`.

    The nodes in a replay have no times of their own, so they share one span.
    """

    name: str
    lane: str
    kind: Literal["node", "replay", "launch", "transfer", "wait"]
    start: Time
    end: Time
    nodes: tuple[str, ...] = ()


class RunRecord(Record, frozen=True, kw_only=True):
    format: str
    version: int
    plan: Plan
    samples: tuple[Time, ...]  # of whole calls
    first_seconds: Time  # from the start of the set-up to the first result
    timeline: tuple[Span, ...]  # of one more call, which its clocks slow a little
    checked_against: str | None = None  # OWN_LIBRARY or UNSPLIT, if the record says
    mismatches: tuple[str, ...] = ()  # how the outputs differ from those, or from the baseline's
    warnings: tuple[str, ...] = ()
    baseline: str | None = None  # what else ran the graph
    baseline_seconds: Time | None = None

    def __post_init__(self) -> None:
        if not self.samples:
            raise ValueError("a run needs at least one sample")

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return documents.load(path, cls, FORMAT, VERSION, check_run)

    def save(self, path: PathLike) -> None:
        write_atomically(path, documents.encode(self))
