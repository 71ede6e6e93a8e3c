"""Measuring a GPU's card, with the timers that give a profile its nodes' times and limits."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from time import monotonic

import apecore
from ape.costs.projecting.card import FORMAT, VERSION, Card, Product, ProductShape
from ape.costs.projecting.card_shapes import card_shapes
from ape.frontends import linear_layers
from ape.graph.protocols import TF32
from ape.timings.bench import limits
from ape.timings.bench.measuring import TRANSFER_NBYTES, measure_limits, on_gpu
from ape.timings.gpu_load import gpu_is_busy
from ape.timings.stages import Progress
from apecore.api.hardware import cuda_versions, describe_device
from apecore.api.timing import read_conditions

_MOST_SECONDS = 50  # after this no product is begun
_SAMPLING_SECONDS = 0.01  # for each time
_FIRST_WITH_BFLOAT16 = (8, 0)  # and with TF32


def measure_card(device: int, progress: Progress) -> Card:
    deadline = monotonic() + _MOST_SECONDS
    with on_gpu(device):
        gpu, warnings, versions = describe_device(device), [], cuda_versions()
        # PyTorch loads first, as in a profile's worker, so that both use its copy of cuBLAS.
        no_pytorch = linear_layers.why_unavailable()
        if gpu_is_busy():
            warnings.append("another process was using the GPU, so its times may be too long")
        found = measure_limits(device)
        upload = apecore.measure_transfer(TRANSFER_NBYTES, "to_device", "pinned")
        clock_mhz = read_conditions().sm_clock_mhz
        rates, products = dict(found.flops_per_second), []
        if no_pytorch:
            warnings.append(f"{no_pytorch}, so products on tensor cores were not timed")
        else:
            has_bfloat16 = gpu.compute_capability >= _FIRST_WITH_BFLOAT16
            dtypes = ["bfloat16", "float16", TF32] if has_bfloat16 else ["float16"]
            rates |= {dtype: _rate(dtype, device) for dtype in dtypes}
            products = list(_products(dtypes[0], device, deadline, progress))
            versions |= linear_layers.versions()
            if len(products) < (wanted := len(card_shapes())):
                warnings.append(f"time or memory allowed only {len(products)} of {wanted} products")
    return Card(
        format=FORMAT,
        version=VERSION,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        name=gpu.name,
        compute_capability="{}.{}".format(*gpu.compute_capability),
        multiprocessors=gpu.multiprocessors,
        clock_mhz=clock_mhz or 0,
        l2_nbytes=gpu.l2_nbytes,
        memory_nbytes=gpu.memory_nbytes,
        versions=versions,
        copy_bytes_per_second=found.copy_bytes_per_second,
        link_bytes_per_second=TRANSFER_NBYTES / upload.seconds,
        flops_per_second=rates,
        products=tuple(products),
        warnings=tuple(warnings),
    )


def _rate(dtype: str, device: int) -> float:
    square = ProductShape(*[limits.GEMM_SIZE] * 3)
    with linear_layers.linear_layer(square, dtype, f"cuda:{device}") as call:
        return limits.rate_of(call)


def _products(dtype: str, device: int, deadline: float, progress: Progress) -> Iterator[Product]:
    """They are timed as a profile's nodes are, since a projection divides one by the other."""
    measure = partial(apecore.measure, method="unchecked events", max_seconds=_SAMPLING_SECONDS)
    shapes = card_shapes()
    for done, shape in enumerate(shapes):
        if monotonic() > deadline:
            return
        progress("products", "×".join(map(str, shape)), done, len(shapes))
        try:
            with linear_layers.linear_layer(shape, dtype, f"cuda:{device}") as call:
                hot, cold = measure(call), measure(call, cache="cold")
        except MemoryError:
            continue
        yield Product(*shape, float(hot.seconds), float(cold.seconds))
