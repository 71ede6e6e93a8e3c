import copy
import gc
import pickle

import numpy as np
import pytest

import apecore
from apecore.native import cuda
from tests.samples import assert_matches, on_gpu, random_array, random_shape, random_view

pytestmark = pytest.mark.device

SECOND_CYCLES = 1_500_000_000


@pytest.mark.parametrize("dtype", ["?", "i2", "f2", "f4", "f8", "c16"])
def test_any_layout_makes_the_round_trip(rng, dtype):
    for _ in range(6):
        array = random_view(rng, random_shape(rng), dtype)
        assert_matches(apecore.to_device(array), array)
        assert_matches(on_gpu(array), array)


@pytest.mark.parametrize("dtype", ["M8[s]", "S3", [("a", "i1"), ("b", "f8")]])
def test_dtypes_that_no_kernel_knows_still_move(dtype):
    array = np.frombuffer(bytes(range(216)), dtype)[:24].reshape(6, 4)
    assert apecore.to_device(array)[::2].T.copy_to_host().tobytes() == array[::2].T.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (5, 7), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_like_keeps_shape_dtype_order_and_flags(shape, order):
    array = np.zeros(shape, "f4", order)
    for model in (array, apecore.device_array(shape, "f4", order)):
        like = apecore.device_array_like(model)
        assert (like.shape, like.dtype, like.nbytes) == (shape, array.dtype, array.nbytes)
        for flag in ("C_CONTIGUOUS", "F_CONTIGUOUS"):
            assert like.flags[flag] == like.copy_to_host().flags[flag] == array.flags[flag]


def test_copies_fill_strided_targets_and_nothing_else(rng):
    expected, patch = random_array(rng, (9, 40), "i4"), random_array(rng, (5, 13), "i4")
    device = apecore.to_device(expected)
    device[::2, 38::-3].copy_to_device(patch)
    expected[::2, 38::-3] = patch
    out = np.zeros((18, 40), "i4")
    assert device.copy_to_host(out[::2]).base is out
    assert_matches(out[::2], expected)
    assert not out[1::2].any()


def test_an_overlapping_copy_reads_before_it_writes():
    device = apecore.to_device(np.arange(5000))
    device[1:].copy_to_device(device[:-1])
    assert_matches(device, np.r_[0, np.arange(4999)])


def test_views_and_reshapes_agree_with_numpy(rng):
    array = random_array(rng, (4, 6, 10), "f8")
    device = apecore.to_device(array)
    assert device.reshape(24, -1).pointer == device.pointer
    assert_matches(device.T.reshape(-1), array.T.reshape(-1))
    assert_matches(device.transpose((1, -1, 0))[2:, ::-3], array.transpose(1, 2, 0)[2:, ::-3])


@pytest.mark.parametrize("nbytes", [(8 << 20) + 1, (32 << 20) - 1, 137_000_003])
def test_large_ordinary_arrays_arrive_whole(rng, nbytes):
    array = np.frombuffer(rng.bytes(nbytes), np.uint8)
    device, pinned = apecore.to_device(array), apecore.pinned_array(nbytes, np.uint8)
    assert np.array_equal(device.copy_to_host(pinned), array)
    assert np.array_equal(device.copy_to_host(), array)


def test_pickles_pass_through_the_host_out_of_band(rng):
    array, buffers = np.asfortranarray(random_array(rng, (50, 60), "f8")), []
    data = pickle.dumps(apecore.to_device(array), protocol=5, buffer_callback=buffers.append)
    assert len(data) < array.nbytes
    restored = pickle.loads(data, buffers=buffers)
    assert restored.is_f_contiguous()
    assert_matches(copy.deepcopy(restored), array)


def test_freed_memory_is_reused():
    pointer = apecore.device_array(123_456).pointer
    assert apecore.device_array(123_450).pointer == pointer


def test_running_out_of_memory_empties_the_pool_and_gives_the_figures():
    apecore.device_array(1000)
    with pytest.raises(MemoryError, match=r"8,000,000,000,000 bytes .* of [\d,]+ are free"):
        apecore.device_array(10**12)
    assert apecore.free_unused_memory() == 0


@pytest.mark.parametrize(
    ("attempt", "error", "cause"),
    [
        (lambda d: d.copy_to_host(np.zeros(4)), ValueError, r"shape \(3,\)"),
        (lambda d: d.copy_to_device(np.zeros(3, "f4")), ValueError, "float32"),
        (lambda d: d.copy_to_host(np.broadcast_to(0.0, 3)), ValueError, "read-only"),
        (lambda d: d.copy_to_host(stream="mine"), TypeError, "not a CUDA stream"),
        (lambda d: d.reshape(2, -1), ValueError, "reshape 3"),
        (lambda d: np.asarray(d), TypeError, "copy_to_host"),
        (lambda d: apecore.to_device(np.array([None])), TypeError, "object"),
        (lambda d: apecore.device_array(-1), ValueError, "negative"),
        (lambda d: apecore.device_array(1, order="Z"), ValueError, "order"),
    ],
)
def test_mistakes_are_named(attempt, error, cause):
    with pytest.raises(error, match=cause) as caught:
        attempt(apecore.to_device(np.zeros(3)))
    assert isinstance(caught.value, apecore.CudaError)


@pytest.mark.gpu
class TestOnRealHardware:
    def test_copies_on_a_stream_return_before_they_finish(self):
        stream, host = apecore.Stream(), apecore.pinned_array(1000)
        device = apecore.to_device(np.ones(1000))
        host[:] = 0
        device.copy_to_host(np.empty(1000), stream)
        cuda.launch_spin(SECOND_CYCLES // 5, stream.handle)
        device.copy_to_host(host, stream)
        assert not host.any()
        stream.synchronize()
        assert host.all()

    def test_work_on_one_array_is_ordered_across_streams(self):
        slow, quick = apecore.Stream(blocking=False), apecore.Stream(blocking=False)
        device, ones = apecore.to_device(np.zeros(1000)), apecore.pinned_array(1000)
        ones[:] = 1
        device.copy_to_host(stream=slow)
        cuda.launch_spin(SECOND_CYCLES // 20, slow.handle)
        device.copy_to_device(ones, slow)
        assert device.copy_to_host(stream=quick).all()

    def test_pinning_in_place_lasts_for_the_block(self):
        array = np.arange(1e6)
        with apecore.pinned(array, array[10:], array[::2]):
            assert cuda.device_of_pointer(array.ctypes.data) is not None
            assert_matches(apecore.to_device(array), array)
        assert cuda.device_of_pointer(array.ctypes.data) is None

    def test_an_array_over_4_gib(self):
        array = np.zeros(2**32 + 2**20, np.uint8)
        array[-3:] = 1, 2, 3
        device = apecore.to_device(array)
        assert device[:-4:-1].copy_to_host().tolist() == [3, 2, 1]
        assert device.copy_to_host(array[:])[-3:].tolist() == [1, 2, 3]

    def test_the_pool_gives_way_when_memory_is_short(self):
        apecore.free_unused_memory()
        most = cuda.memory_info()[0] * 6 // 10
        apecore.device_array(most, "u1")
        assert apecore.device_array(most + (64 << 20), "u1").nbytes > most
        assert apecore.free_unused_memory() > most


def test_memory_can_be_reused_after_its_stream_was_collected_with_it():
    data = np.arange(54_321.0)
    with apecore.Stream() as stream:
        cycle = [stream, apecore.to_device(data)]
    cycle.append(cycle)
    del stream, cycle
    gc.collect()
    assert_matches(apecore.to_device(data), data)
