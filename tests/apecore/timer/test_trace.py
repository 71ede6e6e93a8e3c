"""The trace on a real GPU. Each case has a process of its own, since PyTorch's profiler never gives
CUPTI back, and other libraries leave streams open."""

import importlib.util
import subprocess
import sys
import threading

import numpy as np
import pytest

import apecore
from apecore.native import cuda
from apecore.timer.graphs import CapturedCalls

CYCLES = 400_000


def spin(stream=None, cycles=CYCLES):
    cuda.launch_spin(cycles, (stream or apecore.current_stream()).handle)


def assert_spins(seconds, timing, count=1):
    assert seconds == pytest.approx(count * CYCLES / timing.sm_clock_mhz / 1e6, rel=0.05), timing


def traced(fn, spins=1, **options):
    timing = apecore.measure(fn, **options)
    assert timing.method == "trace", timing
    assert_spins(timing.seconds, timing, spins)
    return timing


def kernels_and_copies():
    timing = traced(lambda: (spin(), spin()), spins=2, method="trace")
    [kernel] = timing.kernels
    assert (kernel.name, kernel.count) == ("ape::(anonymous namespace)::spin(long)", 2)
    assert_spins(kernel.seconds, timing, 2)
    assert timing.span_seconds > timing.seconds
    assert apecore.measure(lambda: (spin(), spin())).kernels == (apecore.Kernel(kernel.name, 2),)

    host, device = apecore.pinned_array(1 << 20), apecore.device_array(1 << 20)

    def round_trip():
        device.copy_to_device(host, apecore.current_stream())
        device.copy_to_host(host, apecore.current_stream())

    for method in ("trace", "events"):
        timing = apecore.measure(round_trip, method=method)
        assert {kernel.name for kernel in timing.kernels} == {"memcpy HtoD", "memcpy DtoH"}, timing
    download = apecore.measure(device.copy_to_host)
    assert (download.method, download.kernels[0].name) == ("trace", "memcpy DtoH")


def overlaps_graphs_and_preparation():
    one, other = apecore.Stream(blocking=False), apecore.Stream(blocking=False)
    timing = apecore.measure(lambda: (spin(one), spin(other)), method="trace")
    assert_spins(timing.kernels[0].seconds, timing, 2)
    assert timing.seconds < 0.75 * timing.kernels[0].seconds
    graph = CapturedCalls(lambda: spin(one), 3, one)
    assert traced(graph.replay, spins=3, method="trace").kernels[0].count == 3
    assert len(traced(spin, method="trace", cache="cold", setup=spin).kernels) == 1
    assert traced(spin, method="trace", sustained=0.05, max_seconds=0.05).sustained
    traced(lambda: threading.Timer(3e-4, spin).start(), method="trace")


def many_traces_between_replays():
    """CUPTI is attached and detached each time, as it is for the nodes of a profile."""
    stream = apecore.Stream()
    graph = CapturedCalls(lambda: spin(stream), 1, stream)
    for _ in range(30):
        assert not any("same kernels" in w for w in traced(graph.replay, method="trace").warnings)
        graph.replay()
        replayed = apecore.measure(spin)
        assert_spins(replayed.seconds, replayed)


def events_among_few_streams(blocking):
    """Some of these share a hardware queue with the timed one. Among 40, events miss work."""
    for other in [apecore.Stream(blocking=blocking) for _ in range(20)]:
        timing = apecore.measure(lambda s=other: (spin(cycles=100), spin(s)), method="events")
        assert timing.method == "device-wide events"
        assert any("another stream" in warning for warning in timing.warnings)
        assert_spins(timing.seconds, timing)


def events_among_blocking_streams():
    events_among_few_streams(blocking=True)


def events_among_non_blocking_streams():
    events_among_few_streams(blocking=False)


def work_that_events_get_wrong():
    traced(lambda: (spin(), apecore.synchronize()))
    many = apecore.measure(lambda: [spin(cycles=1) for _ in range(5000)], cache="cold")
    assert (many.method, many.kernels[0].count) == ("trace", 5000)
    for blocking in (True, False):
        streams = [apecore.Stream(blocking=blocking) for _ in range(64)]
        for other in streams[::9]:
            traced(lambda other=other: spin(other))
            traced(lambda other=other: (spin(cycles=100), spin(other)))
            if not blocking:  # events on the default stream rightly wait for a blocking one
                traced(lambda other=other: (spin(cycles=100), spin(other)), cache="cold")


def no_work_and_errors():
    for options in ({}, {"cache": "cold"}, {"method": "events"}, {"method": "trace"}):
        timing = apecore.measure(list, **options)
        assert (timing.seconds, timing.method) == (0, "no GPU work")
    calls = iter(range(25))
    with pytest.raises(StopIteration):
        apecore.measure(lambda: (spin(), next(calls)), method="trace", min_samples=50)
    traced(spin, method="trace")
    replayed = apecore.measure(spin)
    assert_spins(replayed.seconds, replayed)


def beside_torch_profiler():
    import torch

    def recorded_seconds(meanwhile):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            meanwhile()
            torch.cuda._sleep(CYCLES)
            torch.cuda.synchronize()
        events = profile.profiler.kineto_results.events()
        [own] = (event for event in events if "spin_kernel" in event.name())
        return own.duration_ns() / 1e9

    def falls_back():
        timing = apecore.measure(spin, method="trace")
        assert timing.method == "graph replay"
        assert "another profiler has CUPTI" in timing.warnings[-1]
        with pytest.raises(apecore.CudaError, match="events saw no GPU work"):
            apecore.measure(list)

    torch.ones(1, device="cuda")
    first = traced(spin, method="trace")
    assert_spins(recorded_seconds(list), first)
    assert_spins(recorded_seconds(falls_back), first)
    between = apecore.measure(spin, method="trace")  # by either method, as PyTorch allows
    assert_spins(between.seconds, between)
    assert_spins(recorded_seconds(list), first)


def jitted_jax():
    import jax

    matrix = jax.numpy.asarray(np.random.default_rng(0).random((2048, 2048), np.float32))
    product = jax.jit(lambda a: a @ a)
    alone = apecore.measure(lambda: product(matrix))
    assert alone.method == "trace"
    assert alone.seconds > 2 * 2048**3 / 5e15
    both = apecore.measure(lambda: {"own": spin(cycles=100), "jax": [product(matrix)]})
    assert both.seconds == pytest.approx(alone.seconds, rel=0.2)


CASES = {
    kernels_and_copies: None,
    overlaps_graphs_and_preparation: None,
    many_traces_between_replays: None,
    events_among_blocking_streams: None,
    events_among_non_blocking_streams: None,
    work_that_events_get_wrong: None,
    no_work_and_errors: None,
    beside_torch_profiler: "torch",
    jitted_jax: "jax",
}


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_in_a_new_process(case, monkeypatch):
    if CASES[case] and not importlib.util.find_spec(CASES[case]):
        pytest.skip(f"needs {CASES[case]}")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    command = [sys.executable, "-P", __file__, case.__name__]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    globals()[sys.argv[1]]()
