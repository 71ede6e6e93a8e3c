"""What ape asks of a graph library. Nothing outside `frontends/` knows which one it is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ape.graph.dag import Node

Data = Any  # what a value holds in a run: an array, a scalar, a random generator, ...
Call = Callable[..., Sequence[Data]]  # a job's arguments in, its outputs out
Runner = Literal["numpy", "compiled"]


@dataclass(frozen=True, slots=True)
class Layout:
    """How data lies in memory. What is not an array has its type's name for a dtype."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    nbytes: int


@dataclass(frozen=True, slots=True)
class GpuForm:
    """A job's GPU call. It takes and gives device arrays, except at the positions listed."""

    call: Call
    host_args: frozenset[int] = frozenset()
    host_outputs: frozenset[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Work:
    """The least that a job must do: bytes read and written, and operations in a matrix unit."""

    nbytes: int
    flops: float = 0.0
    dtype: str = ""


class Job(Protocol):
    """One node's work, cut loose from its graph so that it can be sent to a worker."""

    @property
    def label(self) -> str:
        """A word for the op, the same in every version of the library: `Dot`."""

    @property
    def description(self) -> str:
        """The op as its library prints it."""

    @property
    def signature(self) -> str:
        """Equal for two jobs only if they compute the same thing; the same in every process."""

    @property
    def aliases(self) -> Mapping[int, int]:
        """For each output that may be a view, the position of the argument that it views."""

    def steering(self, args: Sequence[Data]) -> Sequence[int]:
        """The positions of the arguments whose contents decide how much work is done."""

    def work(self, args: Sequence[Data], outputs: Sequence[Data]) -> Work | None:
        """None if no one figure describes it, as for a loop."""

    def cpu_call(self, runner: Runner) -> Call:
        """The call that is timed and run. It leaves its arguments unchanged."""

    def gpu_form(self) -> GpuForm:
        """Raises `NoGpuFormError` with the reason if there is none. Needs no GPU."""


class Frontend(Protocol):
    """A graph library. A front end can be pickled."""

    def job(self, node: Node) -> Job: ...

    def versions(self, runner: Runner) -> dict[str, str]:
        """The versions of the libraries that do the work, the graph's own library first."""

    def layout(self, data: Data) -> Layout: ...

    def digest(self, data: Data) -> str:
        """A hash of the contents."""

    def storage(self, data: Data) -> int:
        """A number that views of the same memory share."""

    def has_nan(self, data: Data) -> bool: ...

    def difference(self, actual: Data, expected: Data) -> str | None:
        """How two results differ by more than rounding, if they do."""

    def pack(self, data: Data) -> object:
        """An object that unpickles as `data`, strides included."""

    def to_gpu(self, data: Data) -> Data:
        """The transfer to the current GPU."""

    def mirror_on_gpu(self, data: Data) -> Data:
        """A copy on the current GPU with the very strides of `data`, gaps included."""

    def to_host(self, data: Data) -> Data:
        """The transfer from a GPU."""
