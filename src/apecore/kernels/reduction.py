"""Sums, products, extremes and logical reductions over any axes."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, allocate
from apecore.devices import current_device
from apecore.errors import ArgumentError
from apecore.kernels import launching
from apecore.kernels.compiler import specialised
from apecore.kernels.expression import OPERATIONS
from apecore.kernels.launching import THREADS, Launch, Placement, blocks_for, extents, integers
from apecore.layout import Ints
from apecore.streams import current_stream

REDUCTIONS = ("add", "mul", "maximum", "minimum", "and", "or", "xor")

_BLOCKS_PER_MULTIPROCESSOR = 32  # several waves, so that the last one's idle time is small
_LOADS_PER_THREAD = 16  # enough to pay for combining the threads' totals
_WARP = 32
_PLANS_KEPT = 256


class Pass(NamedTuple):
    launch: Launch | None
    output: Placement


class Reduction:
    """`axes=None` reduces them all. Elements are converted to `accumulator` and combined there."""

    def __init__(
        self, operation: str, axes: Sequence[int] | None, dtype: str, accumulator: str | None = None
    ) -> None:
        self._operation, self._axes = operation, axes
        self._dtype, self._accumulator = np.dtype(dtype), np.dtype(accumulator or dtype)
        self._passes = functools.lru_cache(_PLANS_KEPT)(
            lambda array, device: self.plan(array, current_device().multiprocessors)
        )

    def __call__(self, array: DeviceArray) -> DeviceArray:
        stream = current_stream()
        for launch, output in self._passes(launching.placement(array), stream.device):
            source, array = array, allocate(*output[:3], stream)
            if launch:
                launch(stream, (source, array))
        return array

    def plan(self, array: Placement, multiprocessors: int) -> list[Pass]:
        """This needs no GPU."""
        shape, strides = array[0], launching.element_strides(array)
        axes = _normalised(self._axes, len(shape))
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        result_shape = tuple(shape[axis] for axis in kept)
        order = layout.axis_order([strides[axis] for axis in kept])
        result_strides = layout.dense_strides(result_shape, self._dtype.itemsize, order)
        result = (result_shape, result_strides, self._dtype, 0)
        if self._operation in ("maximum", "minimum") and not all(shape[axis] for axis in axes):
            raise ArgumentError(f"an empty array has no {self._operation}")
        if 0 in result_shape:
            return [Pass(None, result)]
        first = _Loop(array, axes, multiprocessors * _BLOCKS_PER_MULTIPROCESSOR)
        if first.splits == 1:
            return [Pass(self._launch(first, self._dtype), result)]
        size = self._accumulator.itemsize
        partial = (
            (first.splits, first.results),
            (first.results * size, size),
            self._accumulator,
            0,
        )
        second = _Loop(partial, [0], multiprocessors * _BLOCKS_PER_MULTIPROCESSOR, may_split=False)
        return [
            Pass(self._launch(first, self._accumulator), partial),
            Pass(self._launch(second, self._dtype), result),
        ]

    def _launch(self, loop: "_Loop", out: np.dtype) -> Launch:
        combine, _ = OPERATIONS[self._operation]
        source = specialised(
            "reduction",
            {
                "In": loop.dtype.name,
                "Accumulator": self._accumulator.name,
                "Out": out.name,
                "Index": loop.index_type,
            },
            {
                "kKeptRank": len(loop.kept),
                "kReducedRank": len(loop.reduced),
                "kAlongReduced": loop.along_reduced,
                "kThreads": THREADS,
                "kWidth": loop.width,
                "kUnroll": 4 if loop.width > 1 else 8,
            },
            {"APE_IDENTITY": self._identity(), "APE_COMBINE(a, b)": combine("a", "b")},
        )
        fixed = (
            integers(loop.results, loop.length)
            + extents(*loop.kept, *loop.reduced)
            + integers(*loop.kept_strides, *loop.reduced_strides)
        )
        return Launch("reduction", source, (loop.blocks, loop.splits, *loop.block), fixed)

    def _identity(self) -> str:
        dtype = self._accumulator
        if dtype.kind == "f":
            lowest, highest = -math.inf, math.inf
        else:
            lowest, highest = (
                (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
        value = {"mul": 1, "maximum": lowest, "minimum": highest, "and": -1}.get(self._operation, 0)
        bits = int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")
        return f"from_bits<Accumulator>({bits:#x}ull)"


class _Loop:
    """How the threads of one launch share an array out. `reduction.cuh` gives the pattern."""

    def __init__(
        self, array: Placement, axes: Sequence[int], enough_blocks: int, may_split: bool = True
    ) -> None:
        shape, _, self.dtype, skew = array
        strides = launching.element_strides(array)
        order = layout.axis_order(strides)
        self.kept, self.kept_strides = _merged(shape, strides, [a for a in order if a not in axes])
        self.reduced, self.reduced_strides = _merged(
            shape, strides, [a for a in order if a in axes]
        )
        self.results, self.length = math.prod(self.kept), math.prod(self.reduced)
        self.index_type = launching.index_type(max(self.results, self.length), shape, [strides])
        self.along_reduced = self.results == 1 or (
            self.length > 1 and abs(self.reduced_strides[-1]) <= abs(self.kept_strides[-1])
        )
        self.width = self._pack_width(skew)

        loads = self.length // self.width if self.along_reduced else self.length  # for each team
        teams = self.results if self.along_reduced else self.results // self.width
        # More lanes to a result when there are too few results to fill the GPU.
        lanes = _power_of_two(min(loads, blocks_for(enough_blocks * THREADS // 4, teams)))
        if self.along_reduced:
            lanes = min(max(lanes, _power_of_two(min(loads // 4, _WARP))), THREADS)
        else:
            lanes = min(lanes, THREADS // min(_power_of_two(teams), _WARP))
        self.blocks = blocks_for(teams, THREADS // lanes)
        self.block = (lanes, THREADS // lanes) if self.along_reduced else (THREADS // lanes, lanes)
        worthwhile = loads // (lanes * _LOADS_PER_THREAD)
        self.splits = max(1, min(enough_blocks // self.blocks, worthwhile)) if may_split else 1

    def _pack_width(self, skew: int) -> int:
        fast, strides, others = (
            (self.reduced, self.reduced_strides, self.kept_strides)
            if self.along_reduced
            else (self.kept, self.kept_strides, self.reduced_strides)
        )
        if strides[-1] != 1:
            return 1
        widest = launching.WIDEST_ACCESS_NBYTES // self.dtype.itemsize
        return math.gcd(widest, fast[-1], skew // self.dtype.itemsize, *strides[:-1], *others)


def _merged(shape: Ints, strides: Ints, axes: list[int]) -> tuple[Ints, Ints]:
    lengths, [steps] = layout.coalesce([shape[a] for a in axes], [[strides[a] for a in axes]])
    return lengths, steps


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _normalised(axes: Sequence[int] | None, ndim: int) -> list[int]:
    if axes is None:
        return list(range(ndim))
    if not all(-ndim <= axis < ndim for axis in axes):
        raise ArgumentError(f"an array of {ndim} dimensions doesn't have axes {tuple(axes)}")
    return [int(axis) % ndim for axis in axes]
