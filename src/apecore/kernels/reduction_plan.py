"""How the threads of one launch share out a reduction. `reduction.cuh` gives the pattern."""

import math
from collections.abc import Sequence

import numpy as np

from apecore import layout
from apecore.jit import launching
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, statements
from apecore.jit.launching import (
    THREADS,
    WARP,
    KernelLaunch,
    OperandSpec,
    blocks_for,
    is_in_memory,
    power_of_two,
)
from apecore.kernels.combining import combiner_macros
from apecore.layout import Ints

_BLOCKS_PER_MULTIPROCESSOR = 32  # several waves, so that the last one's idle time is small
_LOADS_PER_THREAD = 32  # enough to pay for combining the threads' totals


class ReductionLoop:
    """The loops and the grid of one pass. Loops and results follow the largest input's order."""

    def __init__(
        self,
        inputs: Sequence[OperandSpec],
        axes: Sequence[int],
        multiprocessors: int,
        may_split: bool,
    ) -> None:
        self._inputs = inputs
        shape = layout.broadcast_shape([operand[0] for operand in inputs])
        strides = [
            layout.broadcast_strides(x[0], launching.element_strides(x), shape) for x in inputs
        ]
        sizes = [math.prod(x[0]) * x[2].itemsize * is_in_memory(x) for x in inputs]
        self._main = sizes.index(max(sizes))
        # An axis that the largest input is broadcast along goes outermost: other inputs may vary.
        distances = [abs(stride) or math.inf for stride in strides[self._main]]
        order = sorted(range(len(shape)), key=lambda axis: -distances[axis])
        self.kept_axes = [axis for axis in order if axis not in axes]
        self._kept, self._kept_strides = _merged(shape, strides, self.kept_axes)
        self._reduced, self._reduced_strides = _merged(
            shape, strides, [a for a in order if a in axes]
        )
        self.results, self._length = math.prod(self._kept), math.prod(self._reduced)
        self._index = launching.index_type(max(self.results, self._length), shape, strides)
        fastest = next((axis for axis in reversed(order) if shape[axis] != 1), None)
        self._along_reduced = self.results == 1 or fastest in axes
        self._width = self._pack_width(
            self._main, itemsize=max(x[2].itemsize * is_in_memory(x) for x in inputs)
        )
        self._choose_grid(multiprocessors, may_split)

    def _choose_grid(self, multiprocessors: int, may_split: bool) -> None:
        along, enough_blocks = self._along_reduced, multiprocessors * _BLOCKS_PER_MULTIPROCESSOR
        loads = self._length // self._width if along else self._length  # for each team of lanes
        teams = self.results if along else self.results // self._width
        # More lanes to a team when there are too few teams to fill the GPU.
        lanes = power_of_two(min(loads // 2, blocks_for(enough_blocks * THREADS // 2, teams)))
        if along:
            lanes = min(max(lanes, power_of_two(min(loads // 4, WARP))), THREADS)
        else:
            side_by_side = WARP if teams * loads > enough_blocks * THREADS else WARP // 4
            lanes = min(lanes, THREADS // min(power_of_two(teams), side_by_side))
        self._blocks = blocks_for(teams, THREADS // lanes)
        self._block = (lanes, THREADS // lanes) if along else (THREADS // lanes, lanes)
        self.splits, each = 1, loads // lanes
        if may_split and each > _LOADS_PER_THREAD:
            for_bandwidth = min(enough_blocks // self._blocks, each // _LOADS_PER_THREAD)
            for_latency = min(2 * multiprocessors // self._blocks, each // 4)
            self.splits = max(1, for_bandwidth, for_latency)

    def launch(self, operation: str, expression: Expression, out: np.dtype) -> KernelLaunch:
        accumulator = np.dtype(expression.dtypes[expression.outputs[0]])
        count = len(self._inputs)
        entries = launching.operand_entries(self._inputs, [self._access(i) for i in range(count)])
        arrays = sum(map(is_in_memory, self._inputs))
        source = specialised(
            "reduction",
            {"Accumulator": accumulator.name, "Out": out.name, "Index": self._index},
            {
                "kInputs": count,
                "kArgmax": operation == "argmax",
                "kKeptRank": len(self._kept),
                "kReducedRank": len(self._reduced),
                "kAlongReduced": self._along_reduced,
                "kThreads": THREADS,
                "kLanes": self._block[0 if self._along_reduced else 1],
                "kWidth": self._width,
                "kUnroll": max((4 if self._width > 1 else 8) // max(arrays, 1), 2),
            },
            {
                "APE_INPUTS(X)": " ".join(entries),
                "APE_EXPRESSION": statements(expression),
                **combiner_macros(operation.replace("argmax", "maximum"), accumulator),
            },
        )
        strides = [s for steps in (*self._kept_strides, *self._reduced_strides) for s in steps]
        fixed = (
            launching.integers(self.results, self._length)
            + launching.extents(*self._kept, *self._reduced)
            + launching.integers(*strides)
        )
        return KernelLaunch("reduction", source, (self._blocks, self.splits, *self._block), fixed)

    def _fast_strides(self, number: int) -> tuple[Ints, Ints]:
        """An input's strides along the axes that include the fastest, and along the others."""
        kept, reduced = self._kept_strides[number], self._reduced_strides[number]
        return (reduced, kept) if self._along_reduced else (kept, reduced)

    def _pack_width(self, number: int, itemsize: int = 0) -> int:
        (*outer, step), others = self._fast_strides(number)
        if step != 1 or not is_in_memory(self._inputs[number]):
            return 1
        length = (self._reduced if self._along_reduced else self._kept)[-1]
        return launching.pack_width(
            self._inputs[number], length, *outer, *others, itemsize=itemsize
        )

    def _access(self, number: int) -> str:
        if self._fast_strides(number)[0][-1] == 0:
            return "kRepeated"
        return "kRow" if self._pack_width(number) >= self._width > 1 else "kStrided"


def _merged(shape: Ints, strides: list[Ints], axes: list[int]) -> tuple[Ints, list[Ints]]:
    return layout.coalesce(
        [shape[a] for a in axes], [[steps[a] for a in axes] for steps in strides]
    )
