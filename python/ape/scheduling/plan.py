"""Where and when each node runs, and the file that holds that."""

from typing import Self

import msgspec

from ape.costs import documents
from ape.costs.records import Record, Seconds
from ape.errors import InputError
from ape.files import PathLike, read_text, write_atomically

FORMAT = "ape-plan"
VERSION = 1


class Stint(Record, frozen=True):
    node: str
    start: Seconds
    end: Seconds


class Transfer(Record, frozen=True):
    """What `node` made, on its way to the machine of `consumer`."""

    node: str
    consumer: str
    source: str
    destination: str
    start: Seconds
    end: Seconds


class Plan(Record, frozen=True, kw_only=True):
    """Get one from `ape.schedule`, `ape.place` or `Plan.load`. Its times are predictions."""

    format: str
    version: int
    method: str
    costs_fingerprint: str
    order: dict[str, tuple[Stint, ...]]  # by machine
    transfers: tuple[Transfer, ...]
    alternatives: dict[str, Seconds]  # the makespan on each machine that could do it all
    bound: Seconds | None = None  # from the exact method: no plan is shorter than this

    def __post_init__(self) -> None:
        if len(self.placement) < sum(map(len, self.order.values())):
            raise InputError("a node is planned twice")

    @property
    def placement(self) -> dict[str, str]:
        return {stint.node: machine for machine, own in self.order.items() for stint in own}

    @property
    def makespan(self) -> float:
        return max((stint.end for own in self.order.values() for stint in own), default=0.0)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        text = read_text(path)
        with documents.reading(path, "plan", "make the plan again"):
            documents.check_header(text, FORMAT, VERSION)
            return msgspec.json.decode(text, type=cls)

    def save(self, path: PathLike) -> None:
        write_atomically(path, documents.encode(self))

    def __repr__(self) -> str:
        return f"<Plan by {self.method}: {len(self.placement)} nodes in {self.makespan:g}>"
