"""Choosing the kernel, the loop order and each array's access for an elementwise expression."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from apecore import layout
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, statements
from apecore.jit.launching import (
    THREADS,
    WIDEST_ACCESS_NBYTES,
    KernelLaunch,
    OperandSpec,
    blocks_for,
    element_strides,
    extents,
    index_type,
    integers,
    is_in_memory,
    operand_entries,
)
from apecore.layout import Ints

_UNROLLED_FROM_SIZE = 1 << 20  # a smaller array needs all its threads to fill the GPU
_MIN_TILED_LENGTH = 16
_TILE_THREADS = {64: 512, 32: 256}
_TILED_FROM_SIZE = 1 << 16  # a smaller array is in the cache, whatever the order of access
_SHARED_NBYTES = 40 << 10


@dataclass(frozen=True)
class _LoopNest:
    """The loops over an expression's operands. `arrays` and `strides` list inputs, then outputs."""

    expression: Expression
    arrays: Sequence[OperandSpec]
    shape: Ints
    strides: list[Ints]

    def launch(
        self, template: str, blocks: int, accesses: list[str], **constants: int
    ) -> KernelLaunch:
        size, inputs = math.prod(self.shape), len(self.expression.inputs)
        entries = operand_entries(self.arrays, accesses)
        source = specialised(
            template,
            {"Index": index_type(size, self.shape, self.strides)},
            {"kRank": len(self.shape), "kOperands": len(entries), **constants},
            {
                "APE_INPUTS(X)": " ".join(entries[:inputs]),
                "APE_OUTPUTS(X)": " ".join(entries[inputs:]),
                "APE_EXPRESSION": statements(self.expression),
            },
        )
        strides = integers(*(stride for array in self.strides for stride in array))
        fixed = integers(size) + extents(*self.shape) + strides
        return KernelLaunch(template, source, (blocks, 1, constants["kThreads"], 1), fixed)


def result_order(inputs: Sequence[OperandSpec], shape: Ints) -> list[int]:
    """The results' order of axes: as in NumPy, the inputs' if they agree, or else C order."""
    moving = [axis for axis, length in enumerate(shape) if length > 1]
    orders = set()
    for lengths, strides, _, misalignment in inputs:
        spread = layout.broadcast_strides(lengths, strides, shape)
        if misalignment >= 0 and all(spread[axis] for axis in moving):
            orders.add(tuple(axis for axis in layout.axis_order(spread) if axis in moving))
    order = iter(orders.pop() if len(orders) == 1 else moving)
    return [next(order) if length > 1 else axis for axis, length in enumerate(shape)]


def plan(expression: Expression, arrays: Sequence[OperandSpec]) -> KernelLaunch:
    """Choose the kernel for these inputs and then non-empty outputs. It needs no GPU."""
    shape = arrays[-1][0]
    strides = [layout.broadcast_strides(a[0], element_strides(a), shape) for a in arrays]
    order = layout.axis_order(strides[-1])
    loop = _LoopNest(expression, arrays, *layout.coalesce(*_reordered(shape, strides, order)))
    return _tiled(loop) or _linear(loop)


def _linear(loop: _LoopNest) -> KernelLaunch:
    """A launch of `elementwise.cuh`, which suits any layout."""
    size = math.prod(loop.shape)
    in_memory = list(map(is_in_memory, loop.arrays))
    width = WIDEST_ACCESS_NBYTES // max(a[2].itemsize for a in compress(loop.arrays, in_memory))
    accesses = [
        _access(loop.shape, strides, width, aligned=misalignment % (width * dtype.itemsize) == 0)
        for strides, (_, _, dtype, misalignment) in zip(loop.strides, loop.arrays, strict=True)
    ]
    unroll = 2 if size >= _UNROLLED_FROM_SIZE else 1
    reads = set(compress(accesses[: len(loop.expression.inputs)], in_memory))
    if accesses[-1] == "kStrided" or ("kStrided" in reads and not {"kDense", "kRow"} & reads):
        # Packs would only spread a warp's accesses out.
        width, unroll = 1, 4 if size >= _UNROLLED_FROM_SIZE else 1
        accesses = [_access(loop.shape, strides, 1, aligned=True) for strides in loop.strides]
    blocks = blocks_for(size, THREADS * width * unroll)
    return loop.launch(
        "elementwise", blocks, accesses, kThreads=THREADS, kWidth=width, kUnroll=unroll
    )


def _access(shape: Ints, strides: Ints, width: int, *, aligned: bool) -> str:
    within_rows = shape[-1] % width == 0 or len(shape) == 1  # no pack crosses a row's end
    if aligned and layout.same_strides(shape, strides, layout.dense_strides(shape, 1)):
        return "kDense"
    if not any(strides) or (strides[-1] == 0 and within_rows):
        return "kRepeated"
    if aligned and within_rows and strides[-1] == 1 and not any(s % width for s in strides[:-1]):
        return "kRow"
    return "kStrided"


def _tiled(loop: _LoopNest) -> KernelLaunch | None:
    """A launch of `tiled.cuh`, if a large input is transposed and its tiles fit shared memory."""
    inputs, last = len(loop.expression.inputs), len(loop.shape) - 1
    fastest = [
        _fastest_axis(strides) if is_in_memory(array) else None
        for strides, array in zip(loop.strides[:inputs], loop.arrays, strict=False)
    ]
    axis = next((axis for axis in fastest if axis not in (None, last)), None)
    if axis is None or min(loop.shape[axis], loop.shape[last]) < _MIN_TILED_LENGTH:
        return None
    if math.prod(loop.shape) < _TILED_FROM_SIZE:
        return None
    accesses = ["kTransposed" if fast == axis else "kStrided" for fast in fastest]
    accesses += ["kStrided"] * (len(loop.arrays) - inputs)
    staged = sum(
        a[2].itemsize for a, fast in zip(loop.arrays, fastest, strict=False) if fast == axis
    )
    tile = next((n for n in _TILE_THREADS if n * (n + 1) * staged <= _SHARED_NBYTES), None)
    if tile is None:
        return None
    if math.prod(loop.shape) < _UNROLLED_FROM_SIZE:
        tile = 32
    order = [*(other for other in range(last) if other != axis), axis, last]
    loop = _LoopNest(loop.expression, loop.arrays, *_reordered(loop.shape, loop.strides, order))
    *batch, rows, columns = loop.shape
    blocks = math.prod(batch) * blocks_for(rows, tile) * blocks_for(columns, tile)
    return loop.launch("tiled", blocks, accesses, kThreads=_TILE_THREADS[tile], kTile=tile)


def _fastest_axis(strides: Ints) -> int | None:
    """The axis of least stride. None if the last axis is broadcast, which makes reads cheap."""
    if not strides[-1]:
        return None
    return min(
        (a for a in reversed(range(len(strides))) if strides[a]), key=lambda a: abs(strides[a])
    )


def _reordered(shape: Ints, strides: list[Ints], order: list[int]) -> tuple[Ints, list[Ints]]:
    return tuple(shape[a] for a in order), [tuple(array[a] for a in order) for array in strides]
