import subprocess
import sys

import numpy as np
import pytest

import ape
import apecore

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _needs_pycuda():
    pytest.importorskip("pycuda")


def test_a_registered_kernel_is_profiled_and_agrees_with_the_cpu():
    cost = ape.profile(ape.load_graph("pycuda_kernel"), fresh=True).cost(
        "SoftThreshold_1", "local-gpu"
    )
    assert (cost.reason, cost.method) == (None, "gated events")
    assert not any("differs" in warning for warning in cost.warnings)


def test_a_kernel_takes_apes_arrays_and_ape_takes_pycudas():
    import pycuda.autoprimaryctx  # noqa: F401
    from pycuda import gpuarray
    from pycuda.compiler import SourceModule

    kernel = SourceModule("__global__ void f(float* x) { x[threadIdx.x] = 7; }").get_function("f")
    ours = apecore.device_array(32, "f4")
    assert apecore.measure(lambda: kernel(ours, block=(32, 1, 1))).seconds > 0
    assert ours.copy_to_host().tolist() == [7] * 32
    theirs = gpuarray.to_gpu(np.arange(3.0)) * 2
    assert apecore.as_device_array(theirs).copy_to_host().tolist() == [0, 2, 4]


def test_a_foreign_context_is_explained():
    script = "import pycuda.autoinit, apecore; apecore.measure(list)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "import pycuda.autoprimaryctx in place of" in done.stderr
