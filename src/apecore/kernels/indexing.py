"""NumPy's indexing by arrays and masks: gather, scatter and scatter-add.

An index that is out of range touches no memory, and raises at the next wait for the GPU.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from apecore import faults, layout
from apecore.arrays import DeviceArray, device_array
from apecore.errors import ArgumentError, OutOfRangeError
from apecore.jit import launching
from apecore.jit.compiler import specialised
from apecore.jit.launching import (
    PLAN_CACHE_SIZE,
    THREADS,
    KernelLaunch,
    OperandSpec,
    integers,
    spec_of,
)
from apecore.kernels.creation import zeros
from apecore.kernels.elementwise import converted
from apecore.kernels.searching import nonzero
from apecore.layout import Ints
from apecore.streams import current_stream
from apecore.strided import with_axes
from apecore.transfers import to_device

GATHER, ADD, VOTE, SET = range(4)  # Mode in indexed.cuh


class Selection(NamedTuple):
    """`table[keys]`: the index arrays `keys` index `axes`, and their shape goes at `position`."""

    table: OperandSpec
    keys: tuple[OperandSpec, ...]
    axes: Ints
    position: int

    @property
    def keys_shape(self) -> Ints:
        try:
            return layout.broadcast_shape([key[0] for key in self.keys])
        except ArgumentError as error:
            raise OutOfRangeError(f"the index arrays' {error}") from None

    def around_keys(self, table_part: Ints, keys_part: Ints) -> Ints:
        """A shape or strides for the result: the table's other axes, with the keys' inserted."""
        rest = [item for axis, item in enumerate(table_part) if axis not in self.axes]
        return (*rest[: self.position], *keys_part, *rest[self.position :])

    @property
    def shape(self) -> Ints:
        return self.around_keys(self.table[0], self.keys_shape)


def gather(array: DeviceArray, index: Sequence[Any]) -> DeviceArray:
    """`array[index]`, where the index has at least one array or mask."""
    table, keys, selection = _selected(array, index)
    shape, launch = plan(GATHER, selection, None, faults.address_of(faults.Fault.OUT_OF_RANGE))
    out = device_array(shape, array.dtype)
    if launch:
        launch(current_stream(), (*keys, table, out, None))
    return out


def scatter(
    array: DeviceArray, index: Sequence[Any], values: DeviceArray | np.ndarray, *, add: bool
) -> None:
    """`array[index] = values`, or `numpy.add.at`. The array must be in ape's own memory."""
    table, keys, selection = _selected(array, index)
    if not isinstance(values, DeviceArray):
        values = values.astype(array.dtype).reshape(())
    else:
        values = converted(values, array.dtype.name)
        values = with_axes(values, range(max(values.ndim - len(selection.shape), 0), values.ndim))
    votes = None if add else zeros(tuple(table.shape[a] for a in selection.axes), np.dtype("u8"))
    fault = faults.address_of(faults.Fault.OUT_OF_RANGE)
    for mode in [ADD] if add else [VOTE, SET]:
        if launch := plan(mode, selection, spec_of(values), fault)[1]:
            launch(current_stream(), (*keys, table, values, votes))


def _selected(array: DeviceArray, index: Sequence[Any]) -> tuple[DeviceArray, list[Any], Selection]:
    """The view that the slices make, and the keys that index it."""
    basic: list[slice | None] = []
    keys: list[Any] = []
    axes: list[int] = []
    for item in index:
        if item is None or isinstance(item, slice):
            basic.append(item)
            continue
        item = item if isinstance(item, DeviceArray) else np.asarray(item)
        found: list[Any] = [item]
        if item.dtype == np.bool_:
            taken = sum(entry is not None for entry in basic)
            if not item.shape or item.shape != array.shape[taken : taken + item.ndim]:
                raise OutOfRangeError(
                    f"a mask of shape {item.shape} doesn't fit shape {array.shape}"
                )
            found = nonzero(item if isinstance(item, DeviceArray) else to_device(item))
        keys += found
        axes += range(len(basic), len(basic) + len(found))
        basic += [slice(None)] * len(found)
    table = array[tuple(basic)] if len(basic) > len(keys) else array
    adjacent = axes[-1] - axes[0] == len(axes) - 1
    position = axes[0] if adjacent else 0
    return (
        table,
        keys,
        Selection(spec_of(table), tuple(map(spec_of, keys)), tuple(axes), position),
    )


@functools.lru_cache(PLAN_CACHE_SIZE)
def plan(
    mode: int, selection: Selection, values: OperandSpec | None, fault_address: int
) -> tuple[Ints, KernelLaunch | None]:
    """The selection's shape, and its launch, or None if it is empty. It needs no GPU."""
    table, shape, keys_shape = selection.table, selection.shape, selection.keys_shape
    if values and layout.broadcast_shape([values[0], shape]) != shape:
        raise ArgumentError(f"values of shape {values[0]} don't fit a selection of shape {shape}")
    if not math.prod(shape):
        return shape, None
    dtype, nowhere = table[2], (0,) * len(table[0])
    table_strides = launching.element_strides(table)

    def spread(operand: OperandSpec, over: Ints) -> Ints:
        return layout.broadcast_strides(operand[0], launching.element_strides(operand), over)

    strides = [
        *(selection.around_keys(nowhere, spread(key, keys_shape)) for key in selection.keys),
        selection.around_keys(table_strides, (0,) * len(keys_shape)),
        spread(values, shape) if values else layout.dense_strides(shape, 1),
        selection.around_keys(nowhere, layout.dense_strides(keys_shape, int(mode in (VOTE, SET)))),
    ]
    lengths, strides = layout.coalesce(shape, strides)
    steps, item = [table_strides[axis] for axis in selection.axes], dtype.name
    *outer, last = strides[-3]
    if mode == GATHER and last == 1:  # rows are contiguous, so whole packs can move
        width = launching.pack_width(table, lengths[-1], *outer, *steps)
        lengths, item = (*lengths[:-1], lengths[-1] // width), f"Pack<{item}, {width}>"
        strides[-3] = (*(stride // width for stride in outer), 1)
        steps = [step // width for step in steps]
    size, count = math.prod(lengths), len(selection.keys)
    source = specialised(
        "indexed",
        {"T": item, "Index": launching.index_type(size, lengths, strides)},
        {"kMode": mode, "kKeys": count, "kRank": len(lengths), "kThreads": THREADS},
        {
            "APE_INPUTS(X)": " ".join(
                launching.operand_entries(selection.keys, ["kStrided"] * count)
            ),
            "APE_VALUES": launching.access_to(values or table, "kStrided"),
        },
    )
    fixed = (
        integers(fault_address, size)
        + launching.extents(*lengths)
        + integers(*(stride for operand in strides for stride in operand))
        + integers(*(table[0][axis] for axis in selection.axes), *steps)
    )
    return shape, KernelLaunch(
        "indexed", source, (launching.blocks_for(size, THREADS), 1, THREADS, 1), fixed
    )
