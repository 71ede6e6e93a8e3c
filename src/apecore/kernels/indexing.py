"""Gathering rows by an array of indices."""

import functools
import math

from apecore import faults, layout
from apecore.arrays import DeviceArray, allocate
from apecore.errors import OutOfRangeError
from apecore.kernels import launching
from apecore.kernels.compiler import specialised
from apecore.kernels.launching import THREADS, Launch, Placement, extents, integers, placement
from apecore.streams import current_stream
from apecore.transfers import copy_of


def take_rows(array: DeviceArray, indices: DeviceArray) -> DeviceArray:
    """`array[indices]`. An index that is out of range raises at the next wait for the GPU."""
    if not indices.is_c_contiguous():
        indices = copy_of(indices, "C")
    if indices.nbytes and not array.shape[0]:
        raise OutOfRangeError("no index is in bounds for an axis of length 0")
    stream = current_stream()
    shape = (*indices.shape, *array.shape[1:])
    out = allocate(shape, layout.dense_strides(shape, array.dtype.itemsize), array.dtype, stream)
    if out.nbytes:
        launch = plan(
            placement(array), indices.dtype.name, indices.size, faults.out_of_range_address()
        )
        launch(stream, (array, indices, out))
    return out


@functools.lru_cache(256)
def plan(array: Placement, key: str, count: int, fault_address: int) -> Launch:
    """This needs no GPU."""
    (rows, *row_shape), _, dtype, skew = array
    row_stride, *row_strides = launching.element_strides(array)
    lengths, [steps] = layout.coalesce(row_shape, [row_strides])
    width = 1
    if steps[-1] == 1:
        widest = launching.WIDEST_ACCESS_NBYTES // dtype.itemsize
        width = math.gcd(widest, skew // dtype.itemsize, lengths[-1], row_stride, *steps[:-1])
        lengths = (*lengths[:-1], lengths[-1] // width)
        steps = (*(step // width for step in steps[:-1]), 1)
    size = count * math.prod(lengths)
    source = specialised(
        "take",
        {
            "Item": f"Pack<uint{8 * dtype.itemsize}, {width}>",
            "Key": key,
            "Index": launching.index_type(size, lengths, [steps]),
        },
        {"kRank": len(lengths), "kThreads": THREADS},
    )
    fixed = (
        integers(fault_address, size, rows, row_stride // width)
        + extents(math.prod(lengths), *lengths)
        + integers(*steps)
    )
    return Launch("take", source, (launching.blocks_for(size, THREADS), 1, THREADS, 1), fixed)
