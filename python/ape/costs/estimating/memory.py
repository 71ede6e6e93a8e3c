"""The memory that a graph takes in its own library, and which modules hold it."""

from collections import Counter
from typing import NamedTuple

from ape.costs.formats.profile_file import ProfileRecord
from ape.costs.overheads import Overheads
from ape.costs.peak_memory import find_peak
from ape.graph.record import NativeRecord

# PyTorch's CUDA allocator rounds every size up to a block. It gives a large tensor whole pages, and
# counts the rest of the last page as allocated unless that is worth splitting off.
_BLOCK_NBYTES, _PAGE_NBYTES = 512, 2 << 20
_LARGE_NBYTES, _MOST_UNSPLIT_NBYTES = 10 << 20, 1 << 20


class MemoryUse(NamedTuple):
    """Bytes at the peak, by module."""

    resident: Counter[str]  # weights, constants and state
    transient: Counter[str]  # inputs, activations and the running node's workspace
    library_nbytes: int

    @property
    def nbytes(self) -> int:
        return self.resident.total() + self.transient.total() + self.library_nbytes


def memory_use(record: ProfileRecord, machine: str) -> MemoryUse:
    graph, costs = record.graph, record.costs[machine]
    allocated = _allocated_on_gpu if record.machines[machine].type == "gpu" else int
    native = graph.native or NativeRecord()
    peak = find_peak(graph, costs, lambda value: allocated(graph.nbytes(value)), native)

    modules = {value: node.module for node in reversed(graph.nodes) for value in node.inputs}
    modules |= dict.fromkeys(graph.inputs, "")
    modules |= {value: node.module for value, node in graph.producers.items()}
    stored = {*graph.leaves} - ({*graph.inputs} - {*graph.resident})
    use = MemoryUse(Counter(), Counter(), record.overheads.get(machine, Overheads()).library_nbytes)
    for value, nbytes in peak.held.items():
        (use.resident if value in stored else use.transient)[modules.get(value, "")] += nbytes
    use.resident[""] += sum(map(allocated, native.unused_nbytes))
    if peak.node is not None:
        use.transient[graph.by_name[peak.node].module] += peak.workspace_nbytes
    return use


def _allocated_on_gpu(nbytes: int) -> int:
    """
    >>> [_allocated_on_gpu(mib << 20) >> 20 for mib in (9, 43, 44)], _allocated_on_gpu(513)
    ([9, 44, 44], 1024)
    """
    nbytes += -nbytes % _BLOCK_NBYTES
    rest = -nbytes % _PAGE_NBYTES
    return nbytes + rest if nbytes >= _LARGE_NBYTES and rest <= _MOST_UNSPLIT_NBYTES else nbytes
