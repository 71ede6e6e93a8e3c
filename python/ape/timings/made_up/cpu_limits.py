"""Keeping a CPU from nodes that would fill its memory, or take too long. This runs in a worker."""

import operator
import resource
from dataclasses import dataclass
from functools import partial

import psutil

from ape.cluster import cgroups
from ape.costs.records import NOT_MEASURED, Cost
from ape.graph.op_key import OpKey
from ape.graph.protocols import ArrayBackend, Layout
from ape.runtime.sampling import seconds_of
from ape.timings.made_up.outline import is_float
from ape.timings.made_up.values import Recipe
from ape.units import format_bytes, format_seconds

_MEMORY_SHARE = 0.5  # the rest is for the op's temporaries, and for the process that has the model
_FRESH_NBYTES_PER_SECOND = 2e9  # about the rate at which a process is given new pages
_NEGLIGIBLE_FLOPS = 1e8
_PRODUCT_SIZES, _PRODUCT_SECONDS = (128, 256, 512, 1024, 2048), 0.01
_HINT = "name this machine in `only` (--only) to time it"

_rates: dict[tuple[str, str], float] = {}  # operations a second, by library and dtype


@dataclass(frozen=True, kw_only=True)
class CpuLimits:
    """`required` nodes are held only to `longest_seconds`. Others are also held to the rest."""

    longest_seconds: float  # for one call
    required: frozenset[str] | None = None  # None for all
    optional_seconds: float = 0.0  # for one call of another node
    budget_seconds: float = 0.0  # after so long, no other node is started

    def refusal(
        self, node: str, key: OpKey | None, arrays: ArrayBackend, elapsed_seconds: float
    ) -> Cost | None:
        """Why the node is not to be timed, if so. `key` has inferred layouts, if there are any."""
        optional = self.required is not None and node not in self.required
        if optional and not self.budget_seconds:
            return Cost(reason=NOT_MEASURED)
        if optional and elapsed_seconds > self.budget_seconds:
            return Cost(reason=f"{NOT_MEASURED}, so as not to keep a GPU's answer waiting; {_HINT}")
        if key is None:
            return None
        nbytes = sum(layout.distinct_nbytes for layout in (*key.inputs, *key.outputs))
        if nbytes > _MEMORY_SHARE * (memory := _memory_nbytes()):
            return Cost(
                reason=f"too large for this host: its data take {format_bytes(nbytes)}, "
                f"and a node may use half of {format_bytes(memory)}",
                flags=("out_of_memory",),
            )
        seconds = nbytes / _FRESH_NBYTES_PER_SECOND + _product_seconds(key, arrays)
        if seconds > (self.optional_seconds if optional else self.longest_seconds):
            hint = _HINT if optional else "a longer timeout allows it"
            slow = f"a call would take roughly {format_seconds(seconds)}"
            return Cost(reason=f"{NOT_MEASURED}, as {slow}; {hint}")
        return None


def _memory_nbytes() -> int:
    """The host's or the cgroup's memory, or what is left under `ulimit -v` or `-d` if less."""
    used, left = psutil.Process().memory_info(), [cgroups.memory_nbytes()]
    for kind, nbytes in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.data)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(max(limit - nbytes, 0))
    return min(left)


def _product_seconds(key: OpKey, arrays: ArrayBackend) -> float:
    first = key.outputs[0]
    if key.work is None or key.work.flops < _NEGLIGIBLE_FLOPS or not is_float(first):
        return 0.0
    if (kind := (arrays.library, first.dtype)) not in _rates:
        _rates[kind] = _flops_per_second(arrays, first.dtype, first.nbytes // first.size)
    return key.work.flops / _rates[kind]


def _flops_per_second(arrays: ArrayBackend, dtype: str, itemsize: int) -> float:
    """The rate of square products. Some CPUs are a hundred times slower in half precision."""
    for n in _PRODUCT_SIZES:
        layout = Layout(dtype, (n, n), (n * itemsize, itemsize), n * n * itemsize)
        matrix = Recipe(layout).make(arrays)
        seconds = min(seconds_of(partial(operator.matmul, matrix, matrix)) for _ in range(2))
        if seconds > _PRODUCT_SECONDS:
            break
    return 2 * n**3 / seconds
