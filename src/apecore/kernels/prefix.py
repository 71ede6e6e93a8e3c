"""Running sums and products along any axis."""

import functools
from typing import NamedTuple

import numpy as np

from apecore import layout
from apecore.array_copies import dense
from apecore.arrays import DeviceArray, allocate, device_array
from apecore.devices import describe_device
from apecore.jit.compiler import specialised
from apecore.jit.expression import arithmetic_dtype
from apecore.jit.launching import (
    PLAN_CACHE_SIZE,
    THREADS,
    WARP,
    KernelLaunch,
    OperandSpec,
    blocks_for,
    integers,
    pack_width,
    power_of_two,
    spec_of,
)
from apecore.kernels.combining import combiner_macros
from apecore.kernels.creation import zeros
from apecore.streams import current_stream

_MIN_ROW_LENGTH = 64  # a shorter one is better given to one thread
_BYTES_PER_ROW_THREAD = 128
_MAX_ROW_THREADS = 128  # the rest of a block idles while its first warp looks back
_ROWS_PER_COLUMN_THREAD = 8
_STATUS_NBYTES = 16
_SECTOR_RUN_NBYTES = 128
_THREADS_PER_MULTIPROCESSOR = 1024


class PrefixPlan(NamedTuple):
    """The launches of one running total, and the sizes of their scratch arrays."""

    launch: KernelLaunch
    statuses: int = 0  # for a row kernel that looks back
    totals: KernelLaunch | None = None  # for a column kernel that is cut into segments
    totals_shape: layout.Ints = ()


def running_total(operation: str, array: DeviceArray, axis: int, dtype: np.dtype) -> DeviceArray:
    """As `numpy.cumsum` for "add", or `cumprod` for "mul", in the array's order in memory."""
    [axis] = layout.normalised_axes([axis], array.ndim)
    array, stream = dense(array), current_stream()
    order = layout.axis_order(array.strides)
    out = allocate(
        array.shape, layout.dense_strides(array.shape, dtype.itemsize, order), dtype, stream
    )
    if not out.nbytes:
        return out
    multiprocessors = describe_device(stream.device).multiprocessors
    launch, statuses, totals, totals_shape = plan(
        operation, spec_of(array), axis, dtype, multiprocessors
    )
    scratch = zeros((statuses * _STATUS_NBYTES,), np.dtype(np.uint8)) if statuses else None
    if totals:
        scratch = device_array(totals_shape, _accumulator(dtype))
        totals(stream, (array, scratch, None))
        scratch = running_total(operation, scratch, 1, scratch.dtype)
    launch(stream, (array, out, scratch))
    return out


@functools.lru_cache(PLAN_CACHE_SIZE)
def plan(
    operation: str, array: OperandSpec, axis: int, out: np.dtype, multiprocessors: int
) -> PrefixPlan:
    """Choose the row kernel or the column kernel for a dense array. It needs no GPU."""
    outer, length, inner = layout.around_axis(array[0], array[1], axis)
    if inner == 1 and length >= _MIN_ROW_LENGTH:
        return _rows(operation, array, outer, length, out)
    return _columns(operation, array, (outer, length, inner), out, multiprocessors)


def _rows(operation: str, array: OperandSpec, rows: int, length: int, out: np.dtype) -> PrefixPlan:
    itemsize = _accumulator(out).itemsize
    width = pack_width(array, length, itemsize=itemsize)
    max_loads = _BYTES_PER_ROW_THREAD // (width * itemsize)
    threads = min(max(power_of_two(length // width // 4), WARP), _MAX_ROW_THREADS)
    loads = min(blocks_for(length, threads * width), max_loads if width > 1 else max_loads // 2)
    tiles = blocks_for(length, threads * loads * width)
    constants = {"kThreads": threads, "kWidth": width, "kLoads": loads}
    source = _source("prefix_rows", operation, array, out, out, constants)
    launch = KernelLaunch(
        "prefix_rows",
        source,
        (rows * tiles, 1, threads, 1),
        integers(length, tiles, rows * length),
    )
    return PrefixPlan(launch, statuses=rows * tiles if tiles > 1 else 0)


def _columns(
    operation: str,
    array: OperandSpec,
    extents: tuple[int, int, int],
    out: np.dtype,
    multiprocessors: int,
) -> PrefixPlan:
    outer, length, inner = extents
    accumulator, rows = _accumulator(out), min(_ROWS_PER_COLUMN_THREAD, length)
    width = pack_width(array, inner, itemsize=accumulator.itemsize)
    packs = outer * inner // width
    across = min(power_of_two(packs), max(_SECTOR_RUN_NBYTES // (width * accumulator.itemsize), 1))
    wanted = blocks_for(multiprocessors * _THREADS_PER_MULTIPROCESSOR, packs)
    down = min(power_of_two(min(wanted, blocks_for(length, rows))), THREADS // across)
    blocks, tile = blocks_for(packs, THREADS // down), down * rows
    segments = 1
    if blocks < multiprocessors and length > 8 * tile:
        segments = min(4 * multiprocessors // blocks, length // (2 * tile))
    segment_length = blocks_for(blocks_for(length, segments), tile) * tile
    segments = blocks_for(length, segment_length)

    def launch(result: np.dtype, totals_only: bool) -> KernelLaunch:
        constants = {"kThreads": THREADS, "kWidth": width, "kRows": rows}
        constants |= {"kTotalsOnly": totals_only, "kContiguous": inner == 1}
        source = _source("prefix_columns", operation, array, out, result, constants)
        fixed = integers(outer * inner, length, inner, segment_length)
        return KernelLaunch(
            "prefix_columns", source, (blocks, segments, THREADS // down, down), fixed
        )

    totals = launch(accumulator, True) if segments > 1 else None
    return PrefixPlan(launch(out, False), totals=totals, totals_shape=(outer, segments, inner))


def _source(
    template: str,
    operation: str,
    array: OperandSpec,
    out: np.dtype,
    result: np.dtype,
    constants: dict[str, int],
) -> str:
    accumulator = _accumulator(out)
    types = {"In": array[2].name, "T": accumulator.name, "Out": result.name}
    return specialised(template, types, constants, combiner_macros(operation, accumulator))


def _accumulator(dtype: np.dtype) -> np.dtype:
    """The dtype to accumulate in. Warps can shuffle nothing narrower than four bytes."""
    narrow = dtype.kind != "f" and dtype.itemsize < 4
    return np.dtype(np.int32 if narrow else arithmetic_dtype(dtype.name))
