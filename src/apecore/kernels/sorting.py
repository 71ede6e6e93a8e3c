"""Stable sorting along any axis, and distinct values."""

import functools

import numpy as np

from apecore import layout
from apecore.array_copies import copy_of
from apecore.arrays import DeviceArray, device_array, device_array_like
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, Instruction
from apecore.jit.launching import PLAN_CACHE_SIZE, THREADS, KernelLaunch, blocks_for, integers
from apecore.kernels.creation import full
from apecore.kernels.elementwise import Elementwise
from apecore.kernels.indexing import gather
from apecore.streams import current_stream

_FIRST_RUN = 64


def sort(array: DeviceArray, axis: int, *, indices: bool = False) -> DeviceArray:
    """As `numpy.sort`, or if `indices`, `numpy.argsort`. NaN goes last."""
    [axis] = layout.normalised_axes([axis], array.ndim)
    order = [*(other for other in range(array.ndim) if other != axis), axis]
    values = copy_of(array.transpose(order), "C")
    buffers = [values, device_array_like(values)]
    index_buffers = [device_array(values.shape, np.int64) if indices else None for _ in range(2)]
    for launch in passes(values.dtype, values.size, values.shape[-1], indices):
        launch(current_stream(), (*buffers, *index_buffers))
        buffers.reverse()
        index_buffers.reverse()
    result = buffers[0] if index_buffers[0] is None else index_buffers[0]
    return result.transpose(np.argsort(order).tolist())


def unique(array: DeviceArray) -> DeviceArray:
    """As `numpy.unique`. It waits for the GPU."""
    values = sort(array.reshape(-1), 0)
    is_first = full(values.shape, np.True_)
    _differs(values.dtype.name).into([is_first[1:]], values[:-1], values[1:])
    return gather(values, [is_first])


@functools.lru_cache(PLAN_CACHE_SIZE)
def passes(dtype: np.dtype, size: int, length: int, with_indices: bool) -> list[KernelLaunch]:
    """A merge sort's launches: one sorts short runs, and each later one doubles their length."""

    def launch(run: int, first: bool) -> KernelLaunch:
        constants = {"kFirst": first, "kTracks": with_indices, "kThreads": THREADS}
        source = specialised("merge", {"T": dtype.name}, constants)
        grid = (blocks_for(size, THREADS), 1, THREADS, 1)
        return KernelLaunch("merge", source, grid, integers(size, length, run))

    if not size:
        return []
    merges = range((blocks_for(length, _FIRST_RUN) - 1).bit_length())
    return [launch(_FIRST_RUN, True), *(launch(_FIRST_RUN << level, False) for level in merges)]


@functools.cache
def _differs(dtype: str) -> Elementwise:
    """Whether two neighbours in a sorted array differ. NaNs, which sort last, count as equal."""
    instructions = (
        Instruction("neq", (0, 1), "bool"),
        Instruction("eq", (0, 0), "bool"),
        Instruction("and", (2, 3), "bool"),
    )
    return Elementwise(Expression((dtype, dtype), instructions, (4,)))
