"""`objects_v1.pickle` was written by the first release, whose modules it names."""

import pickle
from pathlib import Path

import pytest

import apecore


@pytest.mark.device
def test_pickles_of_the_first_release_load():
    pickled = Path(__file__).with_name("objects_v1.pickle").read_bytes()
    array, handle, timing, error = pickle.loads(pickled)
    assert array.is_f_contiguous()
    assert array.copy_to_host().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert (handle.shape, handle.offset) == ((2, 2), 8)
    with pytest.raises(BufferError, match="another host"):
        handle.open()
    assert timing == apecore.Timing(samples=(1, 2, 4), host_seconds=0.5, method="host clock")
    assert isinstance(error, MemoryError)
