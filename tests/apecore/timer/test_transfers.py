import pytest

import apecore
from apecore.native import cuda
from apecore.timer.transfers import HOST_DIRECTIONS, MEMORIES

METHODS = [(direction, memory) for direction in HOST_DIRECTIONS for memory in MEMORIES]
METHODS += [(direction, "pinned") for direction in ("both", "on_device", "ipc")]


@pytest.mark.gpu
@pytest.mark.parametrize(("direction", "memory"), METHODS)
def test_every_method_delivers_an_odd_number_of_bytes(direction, memory):
    timing = apecore.measure_transfer(5_000_003, direction, memory)
    assert len(timing.samples) >= 5
    assert timing.seconds > 0


@pytest.mark.device
def test_a_copy_that_drops_a_byte_is_caught(monkeypatch):
    real = cuda.staged_copy
    monkeypatch.setattr(cuda, "staged_copy", lambda a, b, n, *rest: real(a, b, n - 1, *rest))
    with pytest.raises(apecore.CudaError, match="wrong data"):
        apecore.measure_transfer(1000, "to_host", "staged")


@pytest.mark.parametrize(
    "args", [(0, "to_device"), (1.5, "to_host"), (8, "up"), (8, "to_host", "quick")]
)
def test_bad_arguments_are_refused(args):
    with pytest.raises(ValueError, match="not"):
        apecore.measure_transfer(*args)
