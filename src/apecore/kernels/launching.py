"""A kernel launch that is planned once for a layout, so that each call only fills in pointers."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from apecore.arrays import DeviceArray, pointer_on
from apecore.errors import ArgumentError
from apecore.kernels import compiler
from apecore.layout import Ints, reach
from apecore.native import cuda
from apecore.streams import Stream

THREADS = 256
WIDEST_ACCESS_NBYTES = 16

# A grid's last threads index a little past the end, and that must not overflow either.
_LARGEST_32_BIT_INDEX = 2**31 - 2**27

# What a plan depends on: shape, strides, dtype and the pointer's offset from a 16-byte boundary.
Placement = tuple[Ints, Ints, np.dtype, int]


@dataclass(frozen=True)
class Launch:
    """The kernel takes one struct: a pointer for each array, and then `constants`."""

    template: str
    source: str
    shape: tuple[int, int, int, int]  # the grid's x and y, then the block's
    constants: bytes

    @cached_property
    def _kernel(self) -> int:
        return compiler.load(self.template, self.source)

    def __call__(self, stream: Stream, arrays: Sequence[DeviceArray]) -> None:
        pointers = [pointer_on(array, stream) for array in arrays]
        parameters = struct.pack(f"{len(pointers)}Q", *pointers) + self.constants
        cuda.launch(self._kernel, self.shape, parameters, stream.handle)


def placement(array: DeviceArray) -> Placement:
    return array.shape, array.strides, array.dtype, array.pointer % WIDEST_ACCESS_NBYTES


def element_strides(array: Placement) -> Ints:
    """Strides in elements. The GPU faults on an element that is not aligned to its own size."""
    _, strides, dtype, skew = array
    if any(offset % dtype.itemsize for offset in (*strides, skew)):
        raise ArgumentError(f"a kernel can't read {dtype} elements that are not aligned")
    return tuple(stride // dtype.itemsize for stride in strides)


def index_type(size: int, shape: Sequence[int], strides: Iterable[Sequence[int]]) -> str:
    """32-bit offsets where they are enough, because 64-bit division is many times slower."""
    farthest = max((abs(end) for steps in strides for end in reach(shape, steps)), default=0)
    return "int32" if max(size, farthest) < _LARGEST_32_BIT_INDEX else "int64"


def integers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def extents(*lengths: int) -> bytes:
    """As `Extent` in geometry.cuh: n / length is (mulhi(n, multiplier) + n) >> shift."""
    packed = b""
    for length in lengths:
        shift = (length - 1).bit_length() if 0 < length < 2**31 else 0
        multiplier = 2**32 * (2**shift - length) // length + 1 if shift else 0
        packed += struct.pack("qII", length, multiplier, shift)
    return packed


def blocks_for(items: int, per_block: int) -> int:
    return -(-items // per_block)
