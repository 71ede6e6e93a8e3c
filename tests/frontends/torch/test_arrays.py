import math
import pickle

import numpy as np
import pytest

import ape
from tests.frontends.torch import models
from tests.frontends.torch.models import nn, torch

BASE = torch.arange(24.0).reshape(4, 6)
TENSORS = {
    "plain": BASE,
    "transposed": BASE.t(),
    "gaps": BASE[1:, 1::2],
    "repeats": BASE[1].expand(3, 6),
    "scalar": BASE[1, 1],
    "empty": BASE[:0],
    "bfloat16": BASE.bfloat16()[:, 1:],
    "mask": BASE > 7,
    "complex": BASE * 1j,
}


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_crosses_beside_its_pickle_with_its_strides(arrays, name):
    tensor, buffers = TENSORS[name], []
    body = pickle.dumps(arrays.pack(tensor), protocol=5, buffer_callback=buffers.append)
    [buffer] = buffers
    arrived = pickle.loads(body, buffers=[bytes(buffer.raw())])
    assert torch.equal(arrived, tensor)
    assert arrays.layout(arrived) == arrays.layout(tensor)
    assert arrays.digest(arrived) == arrays.digest(tensor) != arrays.digest(BASE + 1)


@pytest.mark.parametrize("name", TENSORS)
def test_an_array_is_the_same_memory(arrays, name):
    tensor = TENSORS[name]
    array, layout = arrays.as_array(tensor), arrays.layout(tensor)
    back = arrays.from_array(array, layout.dtype)
    assert (type(array), array.nbytes, back.dtype) == (np.ndarray, layout.nbytes, tensor.dtype)
    assert torch.equal(back, tensor)
    assert name == "empty" or back.data_ptr() == tensor.data_ptr()


@pytest.mark.parametrize(
    ("tensor", "values"),
    [
        (torch.tensor([1 + 2j]).conj(), [1 - 2j]),
        (torch.tensor([1 + 2j]).conj().imag, [-2]),
        (torch._efficientzerotensor(2), [0, 0]),
        (torch.ones(1, requires_grad=True), [1]),
    ],
)
def test_a_tensors_flags_reach_its_array_and_its_pickle(arrays, tensor, values):
    assert arrays.as_array(tensor).tolist() == values
    assert pickle.loads(pickle.dumps(arrays.pack(tensor), protocol=5)).tolist() == values


@pytest.mark.filterwarnings("ignore")
def test_every_dtype_has_an_array_or_none(arrays):
    for dtype in {each for each in vars(torch).values() if isinstance(each, torch.dtype)}:
        tensor = torch.empty(2, 4, dtype=dtype)
        if tensor.is_quantized:
            assert arrays.as_array(tensor) is None
        else:
            assert arrays.as_array(tensor[:, ::2]).nbytes == 4 * dtype.itemsize
    assert arrays.as_array(BASE.to_sparse()) is None


def test_what_is_no_tensor_has_no_array(arrays):
    assert arrays.as_array(3) is arrays.as_array(None) is None
    assert arrays.layout(3).dtype == "int"


def test_infinities_are_not_nan(arrays):
    assert not arrays.has_nan(torch.tensor([math.inf, -math.inf]))
    assert arrays.has_nan(torch.tensor([1, math.nan]).bfloat16())


def test_the_tolerance_is_that_of_the_coarsest_arithmetic_in_the_graph(arrays):
    expected = torch.randn(1000, generator=torch.Generator().manual_seed(0))
    with_tf32 = ape.from_torch(*models.build("residual")).frontend.arrays
    assert arrays.difference(expected * 1.00001, expected) is None
    assert arrays.difference(expected * 1.002, expected)
    assert with_tf32.difference(expected * 1.002, expected) is None
    assert (
        with_tf32.difference(expected * 1.02, expected) == "the elements are off by 2.00% overall"
    )
    one_wrong = expected.index_add(0, torch.tensor([7]), torch.ones(1))
    assert with_tf32.difference(one_wrong, expected) == "1 of 1,000 elements disagree"


@pytest.mark.parametrize(
    ("actual", "expected", "fault"),
    [
        ([math.nan, math.inf, 1], [math.nan, math.inf, 1.00001], None),
        ([math.nan, 1], [0.0, 1], "1 of 2 elements disagree"),
        ([-math.inf, 1], [math.inf, 1], "1 of 2 elements disagree"),
        ([math.inf, 2], [math.inf, 1], "1 of 2 elements disagree"),
        ([1e-9, 0], [0.0, 0], "1 of 2 elements disagree"),
        ([10**9 + 1], [10**9], "1 of 1 elements disagree"),
        ([1], [1.0], "int64 (1,) for float32 (1,)"),
    ],
)
def test_differences(arrays, actual, expected, fault):
    assert arrays.difference(torch.tensor(actual), torch.tensor(expected)) == fault


@pytest.mark.parametrize(
    "given", [nn.Parameter(torch.ones(2)), torch.ones(2).bfloat16(), np.ones(2, "f4")[::-1], [1, 1]]
)
def test_an_argument_is_converted_if_nothing_is_lost(arrays, given):
    data = arrays.conform(given, torch.zeros(2))
    assert (data.tolist(), data.dtype, data.requires_grad) == ([1, 1], torch.float32, False)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (torch.ones(2).double(), "float64, which can't safely become float32"),
        (torch.ones(3), r"shape \(3,\), but was profiled with \(2,\)"),
        (torch.ones(2, device="meta"), "on a CPU or a CUDA GPU"),
        ("ab", "not a tensor"),
        (None, "not a tensor"),
    ],
)
def test_any_other_argument_is_refused(arrays, given, cause):
    with pytest.raises(ape.ApeError, match=cause):
        arrays.conform(given, torch.zeros(2))


def test_a_graph_is_not_made_under_autocast():
    with torch.autocast("cpu"), pytest.raises(ape.ApeError, match="inside the model's `forward`"):
        ape.from_torch(nn.Linear(6, 2), (BASE,))


def test_a_call_under_autocast_is_refused(arrays):
    with torch.autocast("cpu"), pytest.raises(ape.ApeError, match="inside the model's `forward`"):
        arrays.conform(BASE, BASE)


def test_a_number_may_round_to_an_inputs_dtype_but_not_overflow_it(arrays):
    sample = torch.zeros(2, dtype=torch.float16)
    assert arrays.conform([0.1, float("inf")], sample).dtype is torch.float16
    with pytest.raises(TypeError, match="can't safely become float16"):
        arrays.conform([1, 100_000], sample)
