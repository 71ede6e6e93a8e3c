"""ape's own regression run.

pytest benchmarks --benchmark-save=main
pytest benchmarks --benchmark-compare --benchmark-compare-fail=median:3%
"""

import numpy as np
import pytest

import apecore
from ape.timings.bench.kernel_cases import kernel_cases

CASES = kernel_cases("float32")


@pytest.fixture(scope="module")
def matrices():
    if not apecore.device_count():
        pytest.skip(f"needs a GPU: {apecore.why_no_device()}")
    return list(map(apecore.to_device, np.random.default_rng(0).random((2, 8192, 8192), "f4")))


@pytest.mark.benchmark(group="kernels")
@pytest.mark.parametrize("name", CASES)
def test_kernel(device_benchmark, matrices, name):
    assert device_benchmark(CASES[name].run, *matrices).size


@pytest.mark.benchmark(group="kalman")
@pytest.mark.ape_graph("kalman", device="gpu")
def test_node(node_benchmark):
    timing = node_benchmark()
    assert timing is None or timing.method == "graph replay"
