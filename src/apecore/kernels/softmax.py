"""Softmax and log-softmax over any axes."""

import functools
from collections.abc import Sequence

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, allocate
from apecore.jit import launching
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, Instruction, arithmetic_dtype
from apecore.jit.launching import PLAN_CACHE_SIZE, THREADS, KernelLaunch, OperandSpec, blocks_for
from apecore.kernels.elementwise import Elementwise
from apecore.kernels.reduction import Reduction
from apecore.streams import current_stream
from apecore.strided import with_axes

_MAX_THREADS = 1024
_REGISTER_NBYTES = 128  # of a row, in each thread
_USUAL_LOADS = 4
_SATURATING_SIZE = 1 << 19  # elements; with fewer, more threads to a row finish sooner


def softmax(array: DeviceArray, axes: Sequence[int] | None, log: bool) -> DeviceArray:
    over = tuple(layout.normalised_axes(axes, array.ndim))
    launch = plan(launching.spec_of(array), over, log) if array.nbytes else None
    if array.nbytes and launch is None:
        return _in_three_passes(array, over, log)
    stream = current_stream()
    strides = layout.strides_like(array.shape, array.strides, array.dtype.itemsize)
    out = allocate(array.shape, strides, array.dtype, stream)
    if launch:
        launch(stream, (array, out))
    return out


@functools.lru_cache(PLAN_CACHE_SIZE)
def plan(array: OperandSpec, axes: tuple[int, ...], log: bool) -> KernelLaunch | None:
    """The one-pass launch, if rows are contiguous and fit a block's registers. It needs no GPU."""
    shape, strides, dtype, _ = array
    if len(axes) != 1 or not layout.is_dense(shape, strides, dtype.itemsize):
        return None
    rows, length, inner = layout.around_axis(shape, strides, axes[0])
    working = np.dtype(arithmetic_dtype(dtype.name))
    min_lanes = blocks_for(length * working.itemsize, _REGISTER_NBYTES)
    if inner > 1 or min_lanes > _MAX_THREADS:
        return None
    width = launching.pack_width(array, length)
    each = _USUAL_LOADS if rows * length >= _SATURATING_SIZE else 1
    lanes = launching.power_of_two(max(min(length // width // each, THREADS), min_lanes))
    threads, loads = max(lanes, THREADS), blocks_for(length, lanes * width)
    source = specialised(
        "softmax",
        {"Stored": dtype.name, "T": working.name},
        {"kLog": log, "kThreads": threads, "kLanes": lanes, "kLoads": loads, "kWidth": width},
    )
    grid = (blocks_for(rows, threads // lanes), 1, threads, 1)
    return KernelLaunch("softmax", source, grid, launching.integers(rows, length))


def _in_three_passes(array: DeviceArray, axes: tuple[int, ...], log: bool) -> DeviceArray:
    maximum, total, normalise = _passes(array.dtype.name, axes, log)
    remaining = iter(range(array.ndim))
    restored = [None if axis in axes else next(remaining) for axis in range(array.ndim)]
    largest = with_axes(maximum(array), restored)
    return normalise(array, largest, with_axes(total(array, largest), restored))[0]


@functools.cache
def _passes(
    dtype: str, axes: tuple[int, ...], log: bool
) -> tuple[Reduction, Reduction, Elementwise]:
    t = arithmetic_dtype(dtype)
    power = Expression(
        (dtype, t), (Instruction("sub", (0, 1), t), Instruction("exp", (2,), t)), (3,)
    )
    if log:
        last = Instruction("log", (2,), t), Instruction("sub", (3, 4), t)
    else:
        last = Instruction("exp", (3,), t), Instruction("divide", (4, 2), t)
    instructions = (Instruction("sub", (0, 1), t), *last, Instruction("cast", (5,), dtype))
    normalise = Elementwise(Expression((dtype, t, t), instructions, (6,)))
    return Reduction("maximum", axes, t), Reduction("add", axes, t, of=power), normalise
