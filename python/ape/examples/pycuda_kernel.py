"""A user's own op, with a PyCUDA kernel as its GPU form. Only the GPU needs the `pycuda` extra."""

from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.op import Op

import ape
import apecore

SOURCE = """
__global__ void soft_threshold(const double* x, double* out, long long size) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i < size) out[i] = copysign(fmax(fabs(x[i]) - 0.5, 0.0), x[i]);
}
"""


class SoftThreshold(Op):  # type: ignore[misc]
    __props__ = ()
    itypes = otypes = (pt.dvector,)

    def perform(self, node: Any, args: list[np.ndarray], cells: list[list[np.ndarray]]) -> None:
        cells[0][0] = np.copysign(np.maximum(np.abs(args[0]) - 0.5, 0), args[0])


class SoftThresholdOnGpu:
    """A compiled kernel doesn't pickle, so each worker compiles its own on the first call."""

    @cached_property
    def kernel(self) -> Any:
        import pycuda.autoprimaryctx  # noqa: F401  (pycuda.autoinit's context would not be ape's)
        from pycuda.compiler import SourceModule

        return SourceModule(SOURCE).get_function("soft_threshold")

    def __call__(self, x: apecore.DeviceArray) -> apecore.DeviceArray:
        x = x if x.is_c_contiguous() else apecore.to_device(x, apecore.current_stream())
        out = apecore.device_array_like(x)
        # PyCUDA can't adopt ape's stream, but the default one is ordered with it.
        self.kernel(x, out, np.int64(x.size), block=(256, 1, 1), grid=(x.size // 256 + 1, 1))
        return out

    def __getstate__(self) -> None:
        return None


ape.register_gpu_form(SoftThreshold, SoftThresholdOnGpu())

x = pt.dvector("x")
inputs, outputs = [x], [SoftThreshold()(x - x.mean()).sum()]
input_values = {x: np.random.default_rng(0).lognormal(size=4_000_000)}
