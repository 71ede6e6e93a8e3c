"""Fitting a GPU under its cap by streaming weights, and by computing with some on its host."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product

from ape.errors import InputError
from ape.graph.record import GraphRecord
from ape.scheduling.lowering.prefetching import Streaming, streamable_weights
from ape.scheduling.lowering.steps import BULKY_COPY_NBYTES
from ape.scheduling.schedulers.candidates import Candidate, Placement, Planner
from ape.scheduling.schedulers.moves import moved
from ape.scheduling.schedulers.search import Search
from ape.scheduling.simulation.memory import gpu_block_nbytes

_LEAST_HEADROOM = 0.05  # of the cap
_HUGE_SHARE = 2 / 3  # of the cap: so large a weight may leave no room to stream the others
_GOOD_BLOCK_NBYTES = 16 << 20  # its upload takes far longer than its host takes to queue it
_MOST_BUFFERS = 3
_MOST_TRIES = 4  # streaming cuts CUDA graphs, which then keep more memory
# cuDNN moves these ops' weights into one block of its own, where they would stay.
_RNN_OPS = ("aten.lstm.", "aten.gru.", "aten.rnn_relu.", "aten.rnn_tanh.")

Sizes = Mapping[str, int]  # of weights, in order of first use


def consider_streaming(planner: Planner, search: Search) -> list[Candidate]:
    """Each GPU whose cap was in the way, with all that it can run or with some left to its host.

    The result has those that stream and fit.
    """
    tried = []
    capped = [gpu for gpu in planner.topology.gpus if gpu in search.over_cap]
    kinds = {
        (planner.profile.machine(gpu).same_as or gpu, planner.caps[gpu]): gpu
        for gpu in capped[::-1]
    }
    for gpu in kinds.values():
        with contextlib.suppress(InputError):  # no link leads there
            for placement, replay in product(_placements(planner, search, gpu), planner.modes):
                resident = planner.candidate(placement, planner.nodes, replay)
                tried.append(streamed_to_fit(planner, resident))
                search.keep_if_better(tried[-1])
    return [candidate for candidate in tried if candidate.streaming and not candidate.excess]


def quickest_at_worst(candidates: Iterable[Candidate]) -> Candidate:
    """An upload's time is surer than a CPU's, so a CPU must gain more than it may lose."""
    return min(candidates, key=lambda each: each.simulation.seconds + each.uncached_seconds)


def streamed_to_fit(planner: Planner, candidate: Candidate) -> Candidate:
    """The candidate, with weights streamed to each GPU that passes its cap, if that cures it."""
    for gpu in planner.topology.gpus if planner.may_stream else ():
        if gpu in candidate.excess:
            fitting = _fitting(planner, candidate, gpu)
            candidate = min(fitting, key=lambda each: each.rank, default=candidate)
    return candidate


def _fitting(planner: Planner, resident: Candidate, gpu: str) -> Iterator[Candidate]:
    """For each number of buffers, the candidate with enough of the GPU's weights streamed."""
    sizes, headroom = _sizes(planner, resident, gpu), _headroom(planner, resident, gpu)
    for buffers in range(_MOST_BUFFERS, 0, -1):
        saving = resident.excess[gpu]
        for _ in range(_MOST_TRIES):
            if not (streaming := _streaming(sizes, saving, headroom, buffers)):
                break
            try:
                candidate = resident.with_streaming(gpu, streaming)
            except InputError:  # blocks that are in use at once need more buffers
                break
            if gpu not in candidate.excess:
                yield candidate
                break
            saving += candidate.excess[gpu] + headroom


def _headroom(planner: Planner, resident: Candidate, gpu: str) -> int:
    """The bytes to leave free, for gaps between the allocator's blocks.

    Eager nodes' arrays are cut from each other's blocks, whose gaps can come near to their size.
    """
    least, own = int(_LEAST_HEADROOM * planner.caps[gpu]), planner.cost_model.overheads[gpu]
    if resident.replay:  # whose peak counts whole blocks
        return least
    slots = resident.routines[planner.topology.host_of(gpu)].resident
    weights = (gpu_block_nbytes(planner.graph.nbytes(s.value)) for s in slots if s.machine == gpu)
    lasting = sum(weights) + own.library_nbytes + own.idle_nbytes
    return max(least, resident.peak_nbytes[gpu] - lasting)


def _sizes(planner: Planner, candidate: Candidate, gpu: str) -> Sizes:
    """The weights worth streaming. A small one isn't, nor one that would hold a buffer for long."""
    graph, turns = planner.graph, {node: turn for turn, node in enumerate(candidate.sequence)}
    readers = streamable_weights(graph, candidate.placement, candidate.sequence, gpu)
    of_rnns = {v for node in graph.nodes if node.op.startswith(_RNN_OPS) for v in node.inputs}
    weights = [weight for weight in _large(graph, readers) if weight not in of_rnns]
    firsts = [turns[readers[weight][0]] for weight in weights] + [len(turns)] * _MOST_BUFFERS
    return {
        weight: gpu_block_nbytes(graph.nbytes(weight))  # as the peak counts it
        for index, weight in enumerate(weights)
        if turns[readers[weight][-1]] < firsts[index + _MOST_BUFFERS]
    }


def _large(graph: GraphRecord, weights: Iterable[str]) -> Sizes:
    """Those that are worth a copy beside the GPU's work."""
    return {weight: n for weight in weights if (n := graph.nbytes(weight)) >= BULKY_COPY_NBYTES}


def _streaming(sizes: Sizes, saving: int, headroom: int, buffers: int) -> Streaming | None:
    """Blocks that save so many bytes and as much of the headroom as they can. None if none do.

    The buffers are the smallest that allow that, so the largest weights may stay resident.
    """
    ascending = sorted(sizes.values())
    least_block = min(_GOOD_BLOCK_NBYTES, (saving + headroom) // 16)
    savings = {  # by the size of the largest weight that is streamed
        largest: total - buffers * max(largest, least_block)
        for largest, total in zip(ascending, accumulate(ascending), strict=True)
    }
    if (wanted := min(saving + headroom, max(savings.values(), default=0))) < saving:
        return None
    largest = next(size for size, most in savings.items() if most >= wanted)
    small = {weight: nbytes for weight, nbytes in sizes.items() if nbytes <= largest}
    capacity = max(largest, least_block)
    blocks = _blocks(_evenly(small, wanted + buffers * capacity), capacity)
    return Streaming(blocks=blocks, buffers=buffers)


def _evenly(sizes: Sizes, nbytes: float) -> Sizes:
    """At least so many bytes of the weights, spread so that the link can work throughout a call.

    The first is spared if it can be, so that the GPU has work while the first upload crosses.

    >>> list(_evenly(dict.fromkeys("abcdefg", 8), 24))
    ['c', 'e', 'g']
    """
    spared = dict(list(sizes.items())[1:])
    pool = spared if spared and sum(spared.values()) >= nbytes else sizes
    share, chosen, owed = nbytes / sum(pool.values()), set(), 0.0
    for weight in list(pool)[::-1]:
        if (owed := owed + share * pool[weight]) > 0:
            chosen.add(weight)
            owed -= pool[weight]
    return {weight: sizes[weight] for weight in sizes if weight in chosen}


def _blocks(sizes: Sizes, capacity: int) -> tuple[tuple[str, ...], ...]:
    blocks, room = list[list[str]](), 0
    for weight, nbytes in sizes.items():
        if nbytes > room:
            blocks.append([])
            room = capacity
        blocks[-1].append(weight)
        room -= nbytes
    return tuple(map(tuple, blocks))


def _placements(planner: Planner, search: Search, gpu: str) -> Iterator[Placement]:
    """All on the GPU; then with more and more weights used where they lie, on its host.

    The host takes those that it uses in a fraction of an upload's time, such as an embedding's.
    Then it takes those that nearly fill the cap; or else a share of the others, so that it computes
    while the link uploads the rest.
    """
    host, graph = planner.topology.host_of(gpu), planner.graph
    on_gpu = search.gathered(planner.all_on(gpu, search.eligible))
    yield on_gpu
    readers = streamable_weights(graph, on_gpu, planner.nodes, gpu)
    sizes = _large(graph, readers)
    ratios = {weight: _host_ratio(planner, gpu, weight, readers[weight]) for weight in sizes}
    cheap = [weight for weight in sizes if ratios[weight] < 1 / 4]
    close = {weight: sizes[weight] for weight in sizes if 1 / 4 <= ratios[weight] < 4}
    choices = [cheap] if cheap else []
    if huge := [weight for weight in sizes if sizes[weight] > _HUGE_SHARE * planner.caps[gpu]]:
        choices.append([*cheap, *huge])
    if close:
        excess = sum(sizes.values()) - sum(map(sizes.__getitem__, cheap)) - planner.caps[gpu]
        ratio = sum(map(ratios.__getitem__, close)) / len(close)
        balanced = excess / (1 + ratio)  # the CPU and the link then take equally long
        choices += ([*cheap, *_evenly(close, balanced * part)] for part in (0.5, 1))
    for weights in choices:
        nodes = planner.groups.with_others(node for each in weights for node in readers[each])
        yield search.gathered(moved(on_gpu, nodes, host, search.eligible))


def _host_ratio(planner: Planner, gpu: str, weight: str, readers: Sequence[str]) -> float:
    """The host's time for the nodes that read a weight, over the time to upload the weight."""
    model, host = planner.cost_model, planner.topology.host_of(gpu)
    computing = sum(model.costs[host][node].seconds for node in dict.fromkeys(readers))
    return computing / max(model.prefetch((host, gpu), planner.graph.nbytes(weight)).wire, 1e-12)
