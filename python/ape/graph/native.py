"""What a graph's nodes don't say of the model as its own library runs it. Estimates use this."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ape.graph.dicts.dag import Key, Value
from ape.graph.protocols import Call, Data

if TYPE_CHECKING:
    from ape.graph.graph import Graph


class CallPair(NamedTuple):
    """Some work on tiny arrays, as jobs call its ops and as a user's code would."""

    job_calls: Sequence[tuple[Call, Sequence[Data]]]  # with their arguments
    direct: Callable[[], object]


class PythonTimes(NamedTuple):
    paces: Mapping[Key, float]  # the model's Python before each node, as multiples of the pace
    after_waits: Collection[Key] = ()  # nodes before which it reads a tensor, to choose a branch
    depends_on_tracing: bool = False  # the model takes other branches when it is not being traced
    depends_on_capture: bool = False  # or while a CUDA graph is being captured


@dataclass(frozen=True, kw_only=True)
class NativeRun:
    """See `NativeRecord` for the first four fields, which are here by value and key."""

    kept_until: Mapping[Value, Key]
    in_place: Mapping[Value, Value]
    unused_nbytes: Sequence[int] = ()
    omitted_nbytes: int = 0
    time_python: Callable[[], PythonTimes | None] = lambda: None  # None if that can't be measured
    call_pairs: Callable[[], Sequence[CallPair]] = tuple
    # The model imported again, with the branches that it takes while a CUDA graph is captured.
    captured_graph: "Callable[[], Graph] | None" = None
