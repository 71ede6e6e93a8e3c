import numpy as np
import pytest

import apecore
from apecore.jit.expression import Expression, Instruction
from apecore.kernels.reduction import Reduction
from apecore.strided import view
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

pytestmark = pytest.mark.device

CASES = [
    ("add", np.add, "f4", "f8"),
    ("add", np.add, "i1", "i8"),
    ("mul", np.multiply, "i8", "i8"),
    ("maximum", np.maximum, "f8", "f8"),
    ("minimum", np.minimum, "i2", "i2"),
    ("and", np.logical_and, "?", "?"),
    ("or", np.logical_or, "f4", "?"),
]


@pytest.mark.parametrize("seed", range(28))
def test_random_layouts_and_axes_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    name, ufunc, dtype, result = CASES[seed % len(CASES)]
    array = random_view(rng, random_shape(rng), dtype)
    axes = tuple(axis for axis in range(array.ndim) if rng.random() < 0.6)
    assert_matches(Reduction(name, axes, result)(on_gpu(array)), ufunc.reduce(array, axes, result))


@pytest.mark.parametrize("shape", [(512, 1024), (100_003, 3), (3, 100_003), (0, 4)])
@pytest.mark.parametrize("axes", [None, (0,), (1,)])
def test_long_axes_are_shared_among_blocks(rng, shape, axes):
    array = random_array(rng, shape, "f4")
    total = Reduction("add", axes, "float32", "float64")(on_gpu(array))
    assert_matches(total, array.sum(axes, "f8").astype("f4"))


def test_nan_wins_a_maximum_and_an_empty_array_has_none():
    maximum = Reduction("maximum", None, "float64")
    assert_matches(maximum(on_gpu(np.array([1, np.nan, -np.inf, 3]))), np.nan)
    assert_matches(maximum(on_gpu(np.array([-np.inf]))), -np.inf)
    with pytest.raises(ValueError, match="empty"):
        maximum(apecore.device_array(0))


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    ones = view(apecore.to_device(np.ones(2**16, "i1")), (2**15 + 1, 2**16), (0, 1))
    assert_matches(Reduction("add", None, "int64")(ones), 2**31 + 2**16)


@pytest.mark.parametrize("seed", range(12))
def test_argmax_takes_the_first_of_equals_and_nan_before_all(seed):
    rng = np.random.default_rng(seed)
    shape = [(3, 50_000), (50_000, 3), (64, 128), (5, 1, 9)][seed % 4]
    array = random_view(rng, shape, ["f4", "i2", "f8"][seed % 3])
    if array.dtype.kind == "f":
        array[array > 3.5] = np.nan
        array[array < -1] = -np.inf
    for axis in (None, 0, -1):
        kernel = Reduction("argmax", None if axis is None else [axis], array.dtype.name)
        assert_matches(kernel(on_gpu(array)), array.argmax(axis))


@pytest.mark.parametrize("axes", [None, (0,), (1,), (0, 2)])
def test_a_fused_expression_of_broadcast_inputs_and_a_scalar(rng, axes):
    a, b = random_array(rng, (40, 64, 1), "f4"), random_array(rng, (64, 128), "f4")
    steps = Instruction("add", (0, 1), "float32"), Instruction("mul", (3, 2), "float32")
    kernel = Reduction("minimum", axes, "float32", of=Expression(("float32",) * 3, steps, (4,)))
    assert_matches(kernel(on_gpu(a), on_gpu(b), np.float32(3)), ((a + b) * 3).min(axes))
