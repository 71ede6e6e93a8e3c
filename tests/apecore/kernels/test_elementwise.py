import struct

import numpy as np
import pytest

import apecore
from apecore.array_copies import copy_of
from apecore.jit import elementwise_plan
from apecore.jit.expression import Expression, Instruction, constant
from apecore.jit.launching import extents
from apecore.kernels.elementwise import Elementwise, converted
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

F4 = np.dtype("f4")


def multiply_and_compare(a, b):
    """(a * b + 2, a < b)."""
    dtype = np.result_type(a, b)
    steps = (
        Instruction("mul", (0, 1), dtype.name),
        constant(dtype.type(2)),
        Instruction("add", (2, 3), dtype.name),
        Instruction("lt", (0, 1), "bool"),
    )
    return Elementwise(Expression((a.dtype.name, b.dtype.name), steps, (4, 5)))


def check(a, b):
    product, less = multiply_and_compare(a, b)(on_gpu(a), on_gpu(b))
    assert_matches(product, a * b + 2)
    assert_matches(less, a < b)


@pytest.mark.device
@pytest.mark.parametrize("seed", range(30))
def test_random_layouts_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    shape = random_shape(rng)
    stretched = tuple(n if rng.random() < 0.7 else 1 for n in shape)[rng.integers(2) :]
    dtypes = rng.choice(["i1", "i4", "f4", "f4", "f8"], 2)
    check(random_view(rng, shape, dtypes[0]), random_view(rng, stretched, dtypes[1]))


@pytest.mark.device
@pytest.mark.parametrize(
    "pair",
    [
        lambda m: (m, m[0]),
        lambda m: (m, m[:, :1]),
        lambda m: (m, m.T),
        lambda m: (m.ravel()[:-3], m.ravel()[3:]),
        lambda m: (m[:, 4:-4], m[:, 8:]),
        lambda m: (m[:0], m[0]),
    ],
    ids=["row", "column", "transposed", "unaligned", "sliced", "empty"],
)
def test_large_arrays_of_each_access_pattern(rng, pair):
    check(*pair(random_array(rng, (1036, 1036), "f4")))


@pytest.mark.device
@pytest.mark.parametrize("shape", [(65, 130), (35, 100, 19), (1025, 1027)])
def test_transposes(rng, shape):
    array = random_array(rng, shape, "f8").T
    copy = copy_of(on_gpu(array), "C")
    assert copy.is_c_contiguous()
    assert_matches(copy, array)


@pytest.mark.device
def test_results_keep_fortran_order_as_numpys_do(rng):
    array = np.asfortranarray(random_array(rng, (5, 7), "f4"))
    assert converted(on_gpu(array), "float64").strides == array.astype("f8").strides


@pytest.mark.gpu
def test_more_than_2_to_the_31_elements():
    rows = apecore.to_device(np.arange(2**16 + 1, dtype="i1")[:, None])
    columns = apecore.to_device(np.arange(2**15, dtype="i1"))
    product, _ = multiply_and_compare(rows, columns)(rows, columns)
    assert_matches(product[-2], np.arange(2**15, dtype="i1") * -1 + 2)
    assert_matches(product[-1], np.full(2**15, 2, "i1"))


def test_dense_and_row_operands_get_16_byte_accesses():
    matrix, row = ((64, 64), (256, 4), F4, 0), ((64,), (4,), F4, 0)
    add = Expression(("float32",) * 2, (Instruction("add", (0, 1), "float32"),), (2,))
    source = elementwise_plan.plan(add, [matrix, row, matrix]).source
    assert "kWidth = 4" in source
    assert "X(0, float32, kDense) X(1, float32, kRow)" in source


def test_division_by_multiplication_is_exact(rng):
    for length in [1, 2, 3, 7, 4099, 2**30, 2**31 - 1, *rng.integers(1, 2**31, 200).tolist()]:
        _, multiplier, shift = struct.unpack("qII", extents(length))
        for n in (0, length - 1, length, 2**31 - 1):
            assert ((n * multiplier >> 32) + n) % 2**32 >> shift == n // length
