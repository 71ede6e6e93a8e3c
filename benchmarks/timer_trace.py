"""apecore.measure on calls that events get wrong, beside torch.profiler in another process.

python benchmarks/timer_trace.py        # needs PyTorch, Triton, CuPy and JAX
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # two processes share the GPU
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # and must run the same kernel

import cupy
import jax
import torch
from scoreboard import Scoreboard
from triton.testing import do_bench

import apecore
from apecore.timer.gpu_timer import timer_for

REPEATS, RECORDED_CALLS, REST_SECONDS = 3, 9, 0.05
MANY = "5,000 launches, cold"
UNDER_BLOCKING_LAUNCHES = """
import time, apecore
apecore.synchronize()
start = time.perf_counter()
try:
    apecore.measure(apecore.synchronize)
except apecore.CudaError as error:
    print(time.perf_counter() - start, error)
"""


def cases():
    """Each call, with the options that it is timed with."""
    matrix = jax.random.normal(jax.random.key(0), (4096, 4096))
    product = jax.jit(lambda a: a @ a)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(64)]
    source, target = cupy.ones((2, 2**27), "float32")
    torch.manual_seed(0)
    x = torch.rand(2**20, device="cuda")
    # So short a kernel's time varies by 6% with its array's address, which each process chooses.
    rows = torch.zeros(5000, 1024, device="cuda").unbind()

    def on_the_last_stream():
        with streams[-1]:
            cupy.add(source, 1, out=target)

    def many():
        for row in rows:
            row.add_(1)

    return {
        "a jitted JAX product, 4096 × 4096": (lambda: product(matrix), {}),
        "the last of 64 CuPy streams": (on_the_last_stream, {}),
        "that, and PyTorch's stream": (lambda: (x + 1, on_the_last_stream()), {}),
        "`x[x > 0.5]` on 2²⁰ floats": (lambda: x[x > 0.5], {}),
        MANY: (many, {"cache": "cold"}),
    }


def recorded_seconds(fn, cache="hot"):
    """The median time that the GPU was busy with one call, by torch.profiler's records."""
    fn()
    rest()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(RECORDED_CALLS if cache == "hot" else 3):
            if cache == "cold":
                timer_for(0).flush_cache(apecore.current_stream())
            torch.cuda._sleep(1)  # marks where a call begins
            torch.cuda.synchronize()
            jax.block_until_ready(fn())
            torch.cuda.synchronize()
    calls, reached = [], 0
    for event in sorted(profile.profiler.kineto_results.events(), key=lambda e: e.start_ns()):
        if event.device_type() != torch.autograd.DeviceType.CUDA or "ape::" in event.name():
            continue
        start, end = event.start_ns(), event.start_ns() + event.duration_ns()
        if "spin_kernel" in event.name():
            calls.append(0)
        elif calls:
            calls[-1] += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return statistics.median(calls) * 1e-9


def rest():
    apecore.synchronize()
    time.sleep(REST_SECONDS)  # a GPU that has just been busy runs slower


def with_wall_time(timer, *args, **options):
    rest()
    start = time.perf_counter()
    return timer(*args, **options), time.perf_counter() - start


def refusal_under_blocking_launches():
    command = [sys.executable, "-c", UNDER_BLOCKING_LAUNCHES]
    environment = os.environ | {"CUDA_LAUNCH_BLOCKING": "1"}
    seconds, _, message = subprocess.check_output(command, env=environment, text=True).partition(
        " "
    )
    return float(seconds or "inf"), "CUDA_LAUNCH_BLOCKING" in message


def refusal_in_a_capture():
    graph, counter, seconds = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda"), float("inf")
    with torch.cuda.graph(graph):
        start = time.perf_counter()
        try:
            apecore.measure(lambda: counter.add_(10))
        except apecore.CudaError:
            seconds = time.perf_counter() - start
        counter.add_(1)
    graph.replay()
    return seconds, counter.item() == 1


def launch_seconds():
    """The host's time for a launch, and a short kernel's time by events."""
    x = torch.zeros(1024, device="cuda")
    timings = [apecore.measure(lambda: x.add_(1), stream=0) for _ in range(5)]
    return min(t.host_seconds for t in timings), statistics.median(t.seconds for t in timings)


def score_times(board, calls, truths):
    board.table(
        *("call", "torch.profiler (µs)", "ape (µs)", "method"),
        *("ape's answer (ms)", "by trace (ms)", "do_bench's (ms)"),
    )
    for name, (fn, options) in calls.items():
        fn()
        repeats = range(1 if name == MANY else REPEATS)
        chosen = [with_wall_time(apecore.measure, fn, **options) for _ in repeats]
        traced = [with_wall_time(apecore.measure, fn, method="trace", **options) for _ in repeats]
        walls = [statistics.median(wall for _, wall in runs) for runs in (chosen, traced)]
        walls.append(with_wall_time(do_bench, fn)[1])
        seconds, truth = statistics.median(timing.seconds for timing, _ in chosen), truths[name]
        times = (f"{each * 1e6:,.2f}" for each in (truth, seconds))
        board.row(name, *times, chosen[0][0].method, *(f"{wall * 1e3:.0f}" for wall in walls))
        board.check(f"{name}: within 3% or 0.5 µs", abs(seconds - truth) <= max(0.03 * truth, 5e-7))
        yield walls


def main(jax_cache):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    recorder = subprocess.Popen([sys.executable, __file__, jax_cache], **pipes)
    board, calls = Scoreboard(), cases()
    truths = json.loads(recorder.communicate("\n")[0].splitlines()[-1])
    before = launch_seconds()
    _, first_wall = with_wall_time(apecore.measure, lambda: torch.cuda._sleep(1), method="trace")
    do_bench(lambda: torch.cuda._sleep(1))  # each timer's one-off costs are left out
    walls = list(score_times(board, calls, truths))
    after = launch_seconds()

    print(f"\nThe first trace, which loads CUPTI, took {first_wall * 1e3:.0f} ms.")
    for column, subject in enumerate(("When it chooses for itself", "Asked for a trace")):
        ratio = statistics.geometric_mean(row[2] / row[column] for row in walls)
        print(f"{subject}, ape answers {ratio:.1f} times as quickly as do_bench (geometric mean).")
        board.check(f"{subject}: 3 times as quick as do_bench", ratio >= 3)
    for subject, was, now in zip(("A launch", "A short kernel"), before, after, strict=True):
        print(f"{subject} took {was * 1e6:.2f} µs before the traces, and {now * 1e6:.2f} after.")
        board.check(f"{subject} is no slower after a trace", now <= max(1.1 * was, was + 2e-7))
    refusals = {
        "under CUDA_LAUNCH_BLOCKING=1": refusal_under_blocking_launches(),
        "in the user's capture": refusal_in_a_capture(),
    }
    for where, (seconds, is_clean) in refusals.items():
        print(f"The refusal {where} took {seconds * 1e3:.1f} ms.")
        board.check(f"a refusal {where}, at once and harming nothing", is_clean and seconds < 0.1)
    board.finish()


def record():
    calls = cases()
    input()  # until the other process has set up, and is idle
    truths = {name: recorded_seconds(fn, **options) for name, (fn, options) in calls.items()}
    print(json.dumps(truths))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", sys.argv[1] if sys.argv[1:] else folder)
        record() if sys.argv[1:] else main(folder)
