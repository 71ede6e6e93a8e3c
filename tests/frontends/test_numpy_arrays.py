import pickle

import numpy as np
import pytest

from ape.frontends.numpy_arrays import NumpyArrays

BLOCK = np.arange(24.0).reshape(2, 3, 4)
ARRAYS = {
    "plain": BLOCK,
    "permuted": BLOCK.transpose(1, 2, 0),
    "with gaps": BLOCK[:, ::2],
    "reversed": BLOCK[::-1],
    "a reversed axis of length 1": BLOCK[:1][::-1],
    "broadcast": np.broadcast_to(BLOCK, (2, 2, 3, 4)),
    "0-d": np.array(2.0),
    "empty": np.empty(0),
    "big-endian": BLOCK.astype(">g"),
    "dates": np.array(["2020-02-29"], "M8[D]"),
}


@pytest.mark.parametrize("out_of_band", [False, True])
@pytest.mark.parametrize("name", ARRAYS)
def test_a_packed_array_arrives_as_it_was(name, out_of_band):
    data, array, buffers = NumpyArrays(), ARRAYS[name], []
    body = pickle.dumps(
        data.pack(array), 5, buffer_callback=buffers.append if out_of_band else None
    )
    arrived = pickle.loads(body, buffers=[bytearray(buffer.raw()) for buffer in buffers])
    assert np.array_equal(arrived, array)
    assert data.layout(arrived) == data.layout(array) or not array.size
    assert arrived.flags.writeable
    if array.dtype == float:  # NumPy's fast paths know only the usual dtype object
        assert arrived.dtype is np.dtype(float)


def test_one_large_element_does_not_excuse_errors_in_all_the_others(rng):
    expected = np.float32([1e6, np.inf, np.nan, *rng.normal(0, 30, 999)])
    rounded, wrong = expected * np.float32(1 + 1e-5), expected.copy()
    wrong[3:] *= -1
    assert NumpyArrays().difference(rounded, expected) is None
    assert "overall" in NumpyArrays().difference(wrong, expected)
