import numpy as np
import pytest

import apecore
from apecore import copying
from apecore.native import cuda
from apecore.staging import Download, Upload

KIB = 1 << 10


@pytest.mark.parametrize(
    ("winning", "threshold"),
    [
        (lambda kib: True, 1024),
        (lambda kib: kib >= 1500, 1536),
        (lambda kib: kib == 1024 or kib >= 3000, 3072),  # one lucky reading doesn't count
        (lambda kib: False, 8192),
    ],
)
def test_staging_starts_where_it_keeps_winning(winning, threshold):
    assert copying.crossover(lambda nbytes: winning(nbytes // KIB)) == threshold * KIB


@pytest.mark.device
@pytest.mark.parametrize("from_kib", [1536, 3072])
def test_every_copy_of_ordinary_memory_follows_the_hosts_threshold(from_kib, monkeypatch, rng):
    threaded, staged_copy = [], cuda.staged_copy
    monkeypatch.setattr(copying, "_most_threads", lambda: 4)
    monkeypatch.setattr(copying, "_threshold", lambda *_: from_kib * KIB)
    monkeypatch.setattr(cuda, "staged_copy", lambda *a: (threaded.append(a[2]), staged_copy(*a)))
    stream, side = apecore.Stream(), apecore.Stream(blocking=False)
    for nbytes in (from_kib * KIB - 1, from_kib * KIB):
        array = rng.integers(256, size=nbytes, dtype=np.uint8)
        assert np.array_equal(apecore.to_device(array).copy_to_host(), array)
        uploaded = Upload(stream, side).start(array)
        stream.synchronize()
        assert np.array_equal(uploaded.copy_to_host(apecore.pinned_array(nbytes, "u1")), array)
    assert set(threaded) == {from_kib * KIB}
    assert len(threaded) >= 3


@pytest.mark.device
@pytest.mark.parametrize("to_device", [True, False])
def test_a_threshold_is_measured_within_its_limits(to_device):
    assert 1024 * KIB <= copying._threshold(0, to_device) <= 8192 * KIB


@pytest.mark.device
@pytest.mark.parametrize("size", [0, 1, 3000, 5000, 40_000])
def test_downloads_that_are_kept_stay_as_they_arrived(size):
    with apecore.Stream() as stream:
        upload, download, kept = Upload(stream), Download(stream), []
        for number in range(6):
            download.start(upload.start(np.full(size, float(number))))
            kept.append(download.finish()[::-1])
    assert [each.tolist() for each in kept] == [[number] * size for number in range(6)]
