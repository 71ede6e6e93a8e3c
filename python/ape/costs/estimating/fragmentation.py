"""Whether a training loop fits a GPU, given the gaps that open between the allocator's blocks.

The optimiser's state is made at the end of the first step, inside segments that activations have
just left. Those can never be returned, so a later step may find no room for its largest tensor.
"""

from collections import defaultdict
from collections.abc import Sequence

from ape.costs.estimating.allocator import Block, CachingAllocator
from ape.costs.estimating.memory import RESIDENT, HeldMemory, MemoryUse
from ape.graph.record import GraphRecord

_STEPS = 3
_PEAK_ERROR = 0.01  # as a share of the memory
_SPARE = 0.08  # for what the graph doesn't show, as a share of the memory that comes and goes


def steps_fit(graph: GraphRecord, memory: MemoryUse, capacity_nbytes: int) -> bool:
    resident = sum(memory.by_kind()[kind] for kind in RESIDENT)
    if memory.nbytes + _SPARE * (memory.nbytes - resident) > capacity_nbytes:
        return False
    try:
        _play(graph, memory.allocations, CachingAllocator((1 - _PEAK_ERROR) * capacity_nbytes))
    except MemoryError:
        return False
    return True


def _play(graph: GraphRecord, allocations: Sequence[HeldMemory], pool: CachingAllocator) -> None:
    """Allocate and free as PyTorch's own loop would."""
    whole = range(len(graph.nodes))
    update = next((at for at in whole if graph.nodes[at].phase == "optimizer"), 0)
    lasting, passing = defaultdict(list), defaultdict(list)  # by the node that first needs each
    for each in allocations:
        if each.nbytes and each.span == whole:
            lasting[update if each.kind == "optimizer" else 0].append(each)
        elif each.nbytes:
            passing[each.span.start].append(each)
    ending = defaultdict[int, list[Block]](list)
    for at in [*whole] * _STEPS:
        for each in lasting.pop(at, ()):
            pool.allocate(each.nbytes)
        for each in passing[at]:
            ending[each.span[-1]].append(pool.allocate(each.nbytes))
        for block in ending.pop(at, ()):
            pool.free(block)
