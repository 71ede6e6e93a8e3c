"""Timing one node on a CPU or a GPU. This runs in a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec
import numpy as np

import apecore
from ape.costs.records import Cost
from ape.errors import NoGpuFormError
from ape.graph.protocols import Data, GpuForm
from ape.timings.bench.limits import least_seconds
from ape.timings.nodes.node_worker import EvaluatedNode
from apecore.api.arrays import axis_order, block_size, is_dense
from apecore.api.timing import NO_WORK, REPLAY, UNGATED

_MOST_GATHERED_NBYTES = 32 << 20


@dataclass(frozen=True)
class CpuNodeTimer:
    min_samples: int

    def __call__(self, trial: EvaluatedNode) -> Cost:
        timing = apecore.measure(cpu_work(trial), device="cpu", min_samples=self.min_samples)
        gathering = tuple(_gather_seconds(trial.arrays.as_array(data)) for data in trial.outputs)
        storage, views = trial.arrays.storage, trial.task.job.aliases.items()
        return msgspec.structs.replace(
            _cost(timing, host_seconds=0.0),
            gather_seconds=gathering if any(gathering) else (),
            copies=any(storage(trial.outputs[i]) != storage(trial.args[base]) for i, base in views),
        )


@dataclass(frozen=True)
class GpuNodeTimer:
    device: int
    min_samples: int

    def __call__(self, trial: EvaluatedNode) -> Cost:
        try:
            with apecore.use_device(self.device):
                call, doubts = gpu_work(trial)
                timing = apecore.measure(call, min_samples=self.min_samples)
                copies = bool(trial.task.job.aliases) and timing.method != NO_WORK
                cost = msgspec.structs.replace(
                    _cost(timing, timing.host_seconds, doubts),
                    workspace_nbytes=_workspace_nbytes(call, trial, copies),
                    copies=copies,
                    replayable=timing.method in (NO_WORK, REPLAY)
                    and trial.task.job.gpu_form().replayable,
                    waits=timing.method == UNGATED,
                )
                return _with_bound(cost, trial)
        except NoGpuFormError as error:
            return Cost(reason=str(error))
        except MemoryError as error:
            return Cost(reason=f"too large for this GPU: {error}")


def cpu_work(trial: EvaluatedNode) -> Callable[[], object]:
    return partial(trial.cpu_call, *trial.args)


def gpu_work(trial: EvaluatedNode) -> tuple[Callable[[], object], tuple[str, ...]]:
    """The node's call on the current GPU, and how its results differ from the CPU's."""
    form = trial.task.job.gpu_form()
    call = partial(form.call, *_on_gpu(form, trial))
    return call, _check(form, trial, list(call()))


def _gather_seconds(array: np.ndarray | None) -> float:
    if array is None or is_dense(array.shape, array.strides, array.itemsize):
        return 0.0
    part = array  # a broadcast view may be far larger than memory
    while part.nbytes > _MOST_GATHERED_NBYTES and part.size > 1:
        slowest = next(axis for axis in axis_order(part.strides) if part.shape[axis] > 1)
        part = np.array_split(part, 2, slowest)[0]
    timing = apecore.measure(partial(part.copy, "K"), device="cpu", max_seconds=0.02)
    return timing.seconds * array.size / part.size


def _workspace_nbytes(call: Callable[[], object], trial: EvaluatedNode, copies: bool) -> int:
    arrays, views = trial.arrays, {} if copies else trial.task.job.aliases
    own = (arrays.layout(data) for i, data in enumerate(trial.outputs) if i not in views)
    results = sum(block_size(layout.nbytes) for layout in own)
    return max(arrays.gpu_peak_nbytes(call) - results, 0)


def _with_bound(cost: Cost, trial: EvaluatedNode) -> Cost:
    work = trial.task.job.work(trial.args, trial.outputs)
    if work is None or not cost.seconds:
        return cost
    try:
        bound, seconds = least_seconds(work)
    except MemoryError:  # the node fitted, and its time stands without this
        return cost
    return msgspec.structs.replace(cost, bound=bound, bound_seconds=seconds)


def _on_gpu(form: GpuForm, trial: EvaluatedNode) -> list[Data]:
    mirrors: dict[str, Data] = {}  # a value that is passed twice is one array
    args = list(trial.args)
    for position, name in enumerate(trial.task.args):
        if position not in form.host_args:
            if name not in mirrors:
                mirrors[name] = trial.arrays.mirror_on_gpu(args[position])
            args[position] = mirrors[name]
    return args


def _check(form: GpuForm, trial: EvaluatedNode, outputs: list[Data]) -> tuple[str, ...]:
    """The time of a wrong answer is worth nothing, so every GPU result is compared."""
    doubts = []
    for position, (output, expected) in enumerate(zip(outputs, trial.outputs, strict=True)):
        actual = output if position in form.host_outputs else trial.arrays.to_host(output)
        if difference := trial.arrays.difference(actual, expected):
            doubts.append(f"the GPU's result differs from the CPU's: {difference}")
    return tuple(doubts)


def _cost(timing: apecore.Timing, host_seconds: float, doubts: tuple[str, ...] = ()) -> Cost:
    return Cost(
        seconds=float(timing.seconds),
        host_seconds=float(host_seconds),
        spread_seconds=float(timing.spread_seconds),
        samples=len(timing.samples),
        method=timing.method,
        warnings=(*doubts, *(() if timing.method == NO_WORK else timing.warnings)),  # as for a view
    )
