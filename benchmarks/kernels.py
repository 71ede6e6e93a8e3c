"""ape's kernels beside PyTorch's and CuPy's, all under apecore's timer.

python benchmarks/kernels.py [--compile]    # --compile adds torch.compile, which takes a while
"""

import statistics
import sys
from functools import partial

import cupy
import numpy as np
import torch
from scoreboard import Scoreboard

import apecore
from ape.timings.bench.kernel_cases import kernel_cases
from apecore.linalg import handles, products, solves, stacks

OTHER_SHAPES = [
    ((8192, 8192), "float64"),
    ((8191, 4099), "float32"),
    ((10**7, 3), "float32"),
    ((3, 10**7), "float32"),
    ((1000, 1000), "float32"),
    ((64, 64), "float32"),
]


def peer_cases(xp):
    """The twelve kernel cases, as a user of PyTorch or CuPy would write them."""

    def five_ops(a, b):
        return xp.tanh(a * b + 1) * a - b

    def cupy_softmax(a, _):
        powers = cupy.exp(a - a.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    is_torch = xp is torch
    return {
        "add": lambda a, b: a + b,
        "add a row": lambda a, b: a + b[0],
        "a + b.T": lambda a, b: a + b.reshape(a.shape[::-1]).T,
        "5 ops fused": five_ops if is_torch else cupy.fuse(five_ops),
        "transpose": lambda a, _: a.T.contiguous() if is_torch else cupy.ascontiguousarray(a.T),
        "sum": lambda a, _: a.sum(),
        "sum axis 0": lambda a, _: a.sum(0),
        "sum axis 1": lambda a, _: a.sum(1),
        "argmax axis 1": lambda a, _: a.argmax(1),
        "cumsum flat": lambda a, _: a.reshape(-1).cumsum(0),
        "cumsum axis 0": lambda a, _: a.cumsum(0),
        "softmax axis 1": (lambda a, _: a.softmax(1)) if is_torch else cupy_softmax,
    }


def seconds(fn, *args):
    return apecore.measure(partial(fn, *args), max_seconds=0.1).seconds


def torch_is_too_slow(name, shape):
    """PyTorch gives each of three columns one thread, which takes seconds. CuPy is the better."""
    return name == "cumsum axis 0" and shape[0] >= 10**7


def compare(shape, dtype, compiled=False):
    """For each case, the bytes that must move and each library's time."""
    tensors = [torch.randn(shape, device="cuda", dtype=getattr(torch, dtype)) for _ in range(2)]
    ours, theirs = map(
        list, (map(take, tensors) for take in (apecore.from_dlpack, cupy.from_dlpack))
    )
    torch_cases, cupy_cases, rows = peer_cases(torch), peer_cases(cupy), {}
    for name, case in kernel_cases(dtype).items():
        expected = cupy_cases[name](*(array.astype("f8") for array in theirs))
        error = abs(cupy.from_dlpack(case.run(*ours)) - expected).max()
        assert error <= (0 if name.startswith("arg") else 1e-4 * max(abs(expected).max(), 1)), name
        times = {"ape": seconds(case.run, *ours), "CuPy": seconds(cupy_cases[name], *theirs)}
        if not torch_is_too_slow(name, shape):
            times["PyTorch"] = seconds(torch_cases[name], *tensors)
        if compiled:
            times["compiled"] = seconds(torch.compile(torch_cases[name]), *tensors)
        rows[name] = case.passes * ours[0].nbytes, times
    return rows


def speedup(times):
    return min(times.get("PyTorch", np.inf), times["CuPy"]) / times["ape"]


def twelve_cases(board, compiled):
    source, target = (apecore.to_device(np.ones((8192, 8192), "f4")) for _ in range(2))
    copy = (
        2 * source.nbytes / seconds(lambda: target.copy_to_device(source, apecore.current_stream()))
    )
    print(f"A device copy moves {copy / 1e9:.0f} GB/s.")
    board.table(
        "8192 × 8192 float32, GB/s", "ape", "of a copy", "PyTorch", "torch.compile", "CuPy", "lead"
    )
    rows = compare((8192, 8192), "float32", compiled)
    for name, (nbytes, times) in rows.items():
        rates = {who: f"{nbytes / time / 1e9:.0f}" for who, time in times.items()}
        share = nbytes / times["ape"] / copy
        peers = (rates.get(who, "") for who in ("PyTorch", "compiled", "CuPy"))
        board.row(name, rates["ape"], f"{share:.0%}", *peers, f"{speedup(times):.2f}")
        board.check(f"{name}: {share:.0%} of a copy", share >= (0.65 if "cumsum" in name else 0.85))
        board.check(f"{name}: {speedup(times):.2f} times the better peer", speedup(times) >= 0.95)
    mean = statistics.geometric_mean(speedup(times) for _, times in rows.values())
    print(f"\nThe geometric mean of the lead over the better of PyTorch and CuPy is {mean:.2f}.")
    board.check("a mean lead of 1.5", mean >= 1.5)


def other_shapes(board):
    columns = {f"{m} × {n} {dtype}": compare((m, n), dtype) for (m, n), dtype in OTHER_SHAPES}
    board.table("ape's µs (lead)", *columns)
    for name in kernel_cases("float32"):
        times = {column: rows[name][1] for column, rows in columns.items()}
        board.row(name, *(f"{t['ape'] * 1e6:.1f} ({speedup(t):.2f})" for t in times.values()))
        for column, t in times.items():
            board.check(
                f"{name}, {column}: {speedup(t):.2f} times the better peer", speedup(t) >= 0.8
            )


def library_calls(board):
    board.table("µs", "ape", "the bare calls", "ratio")
    for size, dtype in ((500, "f8"), (1500, "f8"), (4096, "f4")):
        a, b = map(
            apecore.to_device, np.random.default_rng(0).normal(size=(2, size, size)).astype(dtype)
        )
        for name, (ours, bare) in (("product", product_times(a, b)), ("solve", solve_times(a, b))):
            what = f"{name}, {size} × {size} {a.dtype}"
            board.row(what, f"{ours * 1e6:.1f}", f"{bare * 1e6:.1f}", f"{ours / bare:.3f}")
            board.check(f"{what} within 5% of the bare calls", ours <= 1.05 * bare)


def product_times(a, b):
    out, n = apecore.device_array_like(a), len(a)
    scalars = handles.ONE[a.dtype], handles.ZERO[a.dtype]

    def gemm():
        operands = (scalars[0], b.pointer, n, a.pointer, n, scalars[1], out.pointer, n)
        handles.handle("cuBLAS", apecore.current_stream()).call(
            "gemm", a.dtype, 0, 0, n, n, n, *operands
        )

    return seconds(products.matmul, a, b), seconds(gemm)


def solve_times(a, b):
    """The bare calls' inputs are restored untimed. ape's copies of them are timed."""
    factors, x, n = stacks.stacked(a), stacks.stacked(b), len(a)
    pivots, info = apecore.device_array(n, "i4"), apecore.device_array(1, "i4")
    solver = handles.handle("cuSOLVER", apecore.current_stream())
    work = apecore.device_array(
        solver.call("getrf_buffer_size", a.dtype, n, n, factors.pointer, n), a.dtype
    )

    def restore():
        factors.copy_to_device(a)
        x.copy_to_device(b)

    def bare():
        call = handles.handle("cuSOLVER", apecore.current_stream()).call
        call("getrf", a.dtype, n, n, factors.pointer, n, work.pointer, pivots.pointer, info.pointer)
        call(
            "getrs",
            a.dtype,
            0,
            n,
            n,
            factors.pointer,
            n,
            pivots.pointer,
            x.pointer,
            n,
            info.pointer,
        )

    # With a setup both are timed by the same method.
    return [
        apecore.measure(fn, setup=restore).seconds for fn in (partial(solves.solve, a, b), bare)
    ]


if __name__ == "__main__":
    board = Scoreboard()
    twelve_cases(board, "--compile" in sys.argv)
    other_shapes(board)
    library_calls(board)
    board.finish()
