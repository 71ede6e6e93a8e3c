"""What `ape bench` measures: a GPU's limits, and how near ape's kernels and transfers come."""

import contextlib
import itertools
from collections.abc import Iterator
from functools import partial

import msgspec
import numpy as np

import apecore
from ape.errors import InputError, WorkerError
from ape.frontends.numpy_arrays import NumpyArrays
from ape.timings.bench import limits
from ape.timings.bench.kernel_cases import kernel_cases
from ape.timings.stages import Progress
from apecore.api.hardware import describe_device
from apecore.api.kernels import sweep, write

SIDE = 8192
BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)
ELEMENTS_PER_THREAD = (1, 2, 4, 8)
TRANSFER_NBYTES = 256 << 20

_SWEEP_SIZE = (1 << 26) + 3  # not a whole number of blocks, so that the last one is checked too


class Limits(msgspec.Struct, frozen=True):
    gpu: str
    copy_bytes_per_second: float  # read and written
    flops_per_second: dict[str, float]
    launch_seconds: float  # on the device, of a kernel that does next to nothing
    launch_host_seconds: float


class MeasuredRate(msgspec.Struct, frozen=True):
    name: str
    seconds: float
    bytes_per_second: float
    share: float  # of a device copy's rate, or for a transfer, of a pinned one's
    warnings: tuple[str, ...]
    block_size: int | None = None
    elements_per_thread: int | None = None


class Bench(msgspec.Struct, frozen=True):
    limits: Limits
    kernels: list[MeasuredRate] = []
    transfers: list[MeasuredRate] = []
    sweep: list[MeasuredRate] = []


def run_bench(device: int, sweeping: bool, progress: Progress) -> Bench:
    """Every result is checked before it is timed."""
    with on_gpu(device):
        found = measure_limits(device)
        if sweeping:
            return Bench(found, sweep=_sweep(found, progress))
        return Bench(found, _kernels(found, progress), _transfers())


@contextlib.contextmanager
def on_gpu(device: int) -> Iterator[None]:
    """Make a GPU current, or say why it can't be measured."""
    if not apecore.device_count():
        raise WorkerError(f"there is no GPU to measure: {apecore.why_no_device()}")
    if not 0 <= device < apecore.device_count():
        raise InputError(f"there is no GPU {device}; `ape devices` lists them, from 0")
    try:
        with apecore.use_device(device):
            yield
    except WorkerError:
        raise
    except (RuntimeError, MemoryError) as error:  # from apecore, or from PyTorch
        raise WorkerError(f"GPU {device} could not be measured: {error}") from error


def measure_limits(device: int) -> Limits:
    one = apecore.device_array(1)
    launch = apecore.measure(partial(write, one, np.float64(0)))
    return Limits(
        describe_device(device).name,
        limits.LARGEST_COPY_NBYTES / limits.copy_seconds(device, limits.LARGEST_COPY_NBYTES),
        {dtype: limits.flops_per_second(device, dtype) for dtype in ("float32", "float64")},
        launch.seconds,
        launch.host_seconds,
    )


def _kernels(found: Limits, progress: Progress) -> list[MeasuredRate]:
    matrices = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    there, cases, rates = list(map(apecore.to_device, matrices)), kernel_cases("float32"), []
    for done, (name, case) in enumerate(cases.items()):
        progress("kernels", name, done, len(cases))
        _check(name, case.run(*there), case.reference(*matrices))
        timing = apecore.measure(partial(case.run, *there))
        rates.append(
            _rate(name, timing, case.passes * matrices[0].nbytes, found.copy_bytes_per_second)
        )
    return rates


def _transfers() -> list[MeasuredRate]:
    rates = []
    for direction in ("to_device", "to_host"):
        measure = partial(apecore.measure_transfer, TRANSFER_NBYTES, direction)
        timings = {memory: measure(memory) for memory in ("pinned", "staged", "pageable")}
        limit = TRANSFER_NBYTES / timings["pinned"].seconds
        rates += [_rate(f"{direction}, {m}", t, TRANSFER_NBYTES, limit) for m, t in timings.items()]
    return rates


def _sweep(found: Limits, progress: Progress) -> list[MeasuredRate]:
    a, b = np.random.default_rng(0).random((2, _SWEEP_SIZE), np.float32)
    arrays = apecore.to_device(a), apecore.to_device(b), apecore.device_array_like(a)
    answers = {task: a + b if task == "add" else a for task in sweep.TASKS}
    result = apecore.pinned_array(a.shape, a.dtype)
    shapes, rates = list(itertools.product(sweep.TASKS, BLOCK_SIZES, ELEMENTS_PER_THREAD)), []
    for done, (task, threads, each) in enumerate(shapes):
        progress("sweep", task, done, len(shapes))
        launch = sweep.launch(task, _SWEEP_SIZE, threads, each)
        write(arrays[-1], np.float32(np.nan))
        timing = apecore.measure(
            partial(lambda launch: launch(apecore.current_stream(), arrays), launch)
        )
        if not np.array_equal(arrays[-1].copy_to_host(result), answers[task]):
            raise WorkerError(
                f"{task} gave a wrong result with {threads} threads of {each} elements"
            )
        rate = _rate(
            task, timing, (3 if task == "add" else 2) * a.nbytes, found.copy_bytes_per_second
        )
        rates.append(msgspec.structs.replace(rate, block_size=threads, elements_per_thread=each))
    return rates


def _check(name: str, actual: apecore.DeviceArray, expected: np.ndarray) -> None:
    if difference := NumpyArrays().difference(actual.copy_to_host(), expected):
        raise WorkerError(f"the kernel for {name} gave a wrong result: {difference}")


def _rate(name: str, timing: apecore.Timing, nbytes: int, limit: float) -> MeasuredRate:
    rate = nbytes / timing.seconds
    return MeasuredRate(name, timing.seconds, rate, rate / limit, timing.warnings)
