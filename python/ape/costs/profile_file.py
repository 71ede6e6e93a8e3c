"""The profile's file format: versioned JSON that holds no code."""

from typing import Literal

import msgspec

from ape.costs import documents
from ape.costs.links import Link
from ape.costs.profile_checks import check_profile
from ape.costs.records import Cost, GraphRecord, MachineRecord, Overheads, Record
from ape.files import PathLike

FORMAT = "ape-profile"
VERSION = 1


class ProfileRecord(Record, frozen=True, kw_only=True):
    format: str
    version: int
    created: str  # ISO 8601, UTC
    cpu_runner: Literal["numpy", "compiled"]
    cache_mode: Literal["hot", "cold"]
    home: str  # the CPU machine on which inputs start and outputs end
    notes: tuple[str, ...] = ()
    graph: GraphRecord
    machines: dict[str, MachineRecord]
    costs: dict[str, dict[str, Cost]]  # by machine, then by signature
    links: tuple[Link, ...]
    overheads: dict[str, Overheads] = msgspec.field(default_factory=dict)  # by machine


def read(path: PathLike) -> ProfileRecord:
    return documents.load(path, ProfileRecord, FORMAT, VERSION, check_profile)
