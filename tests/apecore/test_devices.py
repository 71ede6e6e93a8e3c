import os
import pickle
import subprocess
import sys

import pytest

import apecore
from apecore.errors import error_for_status


def test_with_no_visible_gpu_everything_imports_and_says_why():
    script = """
import apecore
assert apecore.device_count() == 0
for attempt in (lambda: apecore.to_device([1]), apecore.Stream, lambda: apecore.measure(list)):
    try:
        attempt()
    except apecore.CudaError:
        continue
    raise SystemExit("it went ahead with no GPU")
print(apecore.why_no_device())
"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert any(cause in done.stdout for cause in (b"driver", b"CPUs only", b"VISIBLE_DEVICES"))


def test_errors_keep_their_type_and_status_through_a_pickle():
    error = pickle.loads(pickle.dumps(error_for_status(2, "cudaErrorMemoryAllocation", "full")))
    assert isinstance(error, MemoryError)
    assert isinstance(error, apecore.CudaError)
    assert error.status == 2


def test_a_sticky_error_says_that_the_process_is_lost():
    assert "can't be used again" in str(error_for_status(700, "cudaErrorIllegalAddress", "oops"))


@pytest.mark.device
def test_an_unknown_gpu_is_refused():
    with pytest.raises(ValueError, match="there is no GPU 99"), apecore.use_device(99):
        pass
