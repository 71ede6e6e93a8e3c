"""Finding an array's nonzero elements."""

import functools

import numpy as np

from apecore import layout
from apecore.arrays import DeviceArray, device_array
from apecore.jit.compiler import specialised
from apecore.jit.expression import Expression, Instruction
from apecore.jit.launching import PLAN_CACHE_SIZE, THREADS, KernelLaunch, blocks_for, integers
from apecore.kernels.elementwise import Elementwise, converted
from apecore.kernels.prefix import running_total
from apecore.streams import current_stream

_COORDINATE = Elementwise(
    Expression(
        ("int64",) * 3,
        (Instruction("floor_divide", (0, 1), "int64"), Instruction("mod", (3, 2), "int64")),
        (4,),
    )
)


def nonzero(array: DeviceArray) -> list[DeviceArray]:
    """As `numpy.nonzero`. It waits for the GPU, because the result's size is a count."""
    flags = converted(array, "bool").reshape(-1)
    dtype = np.dtype(np.int32 if flags.size < 2**31 else np.int64)
    counts = running_total("add", flags, 0, dtype)
    positions = device_array(int(counts[-1].copy_to_host()) if flags.size else 0, np.int64)
    if positions.nbytes:
        compaction(dtype, flags.size)(current_stream(), (counts, positions))
    if array.ndim == 1:
        return [positions]
    axes = zip(layout.dense_strides(array.shape, 1), array.shape, strict=True)
    return [_COORDINATE(positions, np.int64(step), np.int64(length))[0] for step, length in axes]


@functools.lru_cache(PLAN_CACHE_SIZE)
def compaction(dtype: np.dtype, size: int) -> KernelLaunch:
    source = specialised("compact", {"Count": dtype.name}, {"kThreads": THREADS})
    return KernelLaunch(
        "compact", source, (blocks_for(size, THREADS), 1, THREADS, 1), integers(size)
    )
