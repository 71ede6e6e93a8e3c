"""What the current GPU can do at best, measured on it, and which of those limits bounds a job."""

import functools
from collections.abc import Callable

import numpy as np

import apecore
from ape.costs.curves import seconds_to_move
from ape.costs.records import Bound
from ape.graph.protocols import TF32, ArrayBackend, Work
from apecore.api.hardware import wait_until_unthrottled
from apecore.api.kernels import write, zeros
from apecore.api.linalg import matmul

LARGEST_COPY_NBYTES = 512 << 20  # read and written together; far beyond any cache
GEMM_SIZE = 4096

_SMALLEST_COPY_NBYTES = 1 << 10
_ON_TENSOR_CORES = ("float16", "bfloat16", TF32)
_LEAST_FLOPS_PER_SECOND = 1e12  # of any GPU that CUDA 13 supports, except in float64
_LAUNCH_BOUND_WITHIN = 1.5  # times the time of a kernel that does next to nothing

_tensor_core_rates: dict[tuple[int, str, str], float | None] = {}  # by device, dtype and library


def least_seconds(work: Work, arrays: ArrayBackend | None = None) -> tuple[Bound, float]:
    """The limit that the work meets first, and its time at that limit.

    The memory limit is a copy of as many bytes, so work that fits a cache is held to that cache.
    `arrays` supplies the products on tensor cores, which apecore lacks.
    """
    device = apecore.current_stream().device
    moving = copy_seconds(device, work.nbytes)
    # Measuring a rate takes half a second, which is spared if no GPU's could be the limit.
    may_be_limit = work.flops > moving * (0 if work.dtype == "float64" else _LEAST_FLOPS_PER_SECOND)
    rate = _product_rate(device, work.dtype, arrays) if may_be_limit else None
    if rate and work.flops / rate > moving:
        return "compute", work.flops / rate
    return "launch" if moving < _LAUNCH_BOUND_WITHIN * copy_seconds(device, 0) else "memory", moving


def _product_rate(device: int, dtype: str, arrays: ArrayBackend | None) -> float | None:
    if dtype in ("float32", "float64"):
        return flops_per_second(device, dtype)
    if dtype in _ON_TENSOR_CORES and arrays is not None:
        return _tensor_core_rate(device, dtype, arrays)
    return None


def copy_seconds(device: int, nbytes: int) -> float:
    """The time of a copy that reads and writes `nbytes` in all, from the sizes on either side."""
    below = max(1 << max(nbytes.bit_length() - 1, 0), _SMALLEST_COPY_NBYTES)
    sizes = [below, 2 * below] if below < LARGEST_COPY_NBYTES else [LARGEST_COPY_NBYTES]
    return seconds_to_move([(size, _measured_copy(device, size)) for size in sizes], nbytes)


@functools.cache
def flops_per_second(device: int, dtype: str) -> float:
    """Of a large matrix product. Its inputs are random, because zeros draw less power."""
    matrix = np.random.default_rng(0).standard_normal((GEMM_SIZE, GEMM_SIZE), np.float32)
    with apecore.use_device(device):
        operand = apecore.to_device(matrix.astype(dtype))
        return rate_of(lambda: matmul(operand, operand))


def _tensor_core_rate(device: int, dtype: str, arrays: ArrayBackend) -> float | None:
    if (key := (device, dtype, arrays.library)) not in _tensor_core_rates:
        product = arrays.gpu_product(dtype, GEMM_SIZE)
        _tensor_core_rates[key] = None if product is None else rate_of(product)
    return _tensor_core_rates[key]


def rate_of(product: Callable[[], object]) -> float:
    """The operations per second of a product of two matrices whose sides are `GEMM_SIZE`."""
    seconds = apecore.measure(product, method="unchecked events", max_seconds=0.03).seconds
    wait_until_unthrottled()
    return 2 * GEMM_SIZE**3 / seconds


@functools.cache
def _measured_copy(device: int, nbytes: int) -> float:
    """The better of the driver's copy and a kernel."""
    with apecore.use_device(device):
        source, target = (zeros((nbytes // 8,), np.dtype(np.float32)) for _ in range(2))
        ways = (
            lambda: write(target, source),
            lambda: target.copy_to_device(source, apecore.current_stream()),
        )
        return min(apecore.measure(way, method="unchecked events").seconds for way in ways)
