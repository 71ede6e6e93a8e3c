"""Timing one node on a CPU or a GPU. This runs in a worker."""

from dataclasses import dataclass
from functools import partial

import apecore
from ape.costs.records import Cost
from ape.errors import NoGpuFormError
from ape.graph.frontend import Data, GpuForm
from ape.timings.survey import Trial
from apecore.timer.gpu import NO_WORK


@dataclass(frozen=True)
class CpuStopwatch:
    min_samples: int

    def __call__(self, trial: Trial) -> Cost:
        call = partial(trial.cpu_call, *trial.args)
        timing = apecore.measure(call, device="cpu", min_samples=self.min_samples)
        return _cost(timing, host_seconds=0.0)


@dataclass(frozen=True)
class GpuStopwatch:
    device: int
    min_samples: int

    def __call__(self, trial: Trial) -> Cost:
        try:
            form = trial.task.job.gpu_form()
            with apecore.use_device(self.device):
                return self._time(form, trial)
        except NoGpuFormError as error:
            return Cost(reason=str(error))
        except MemoryError as error:
            return Cost(reason=f"too large for this GPU: {error}")

    def _time(self, form: GpuForm, trial: Trial) -> Cost:
        call = partial(form.call, *_on_gpu(form, trial))
        doubts = _check(form, trial, list(call()))
        timing = apecore.measure(call, device=self.device, min_samples=self.min_samples)
        return _cost(timing, timing.host_seconds, doubts)


def _on_gpu(form: GpuForm, trial: Trial) -> list[Data]:
    mirrors: dict[str, Data] = {}  # a value that is passed twice is one array
    args = list(trial.args)
    for position, name in enumerate(trial.task.args):
        if position not in form.host_args:
            if name not in mirrors:
                mirrors[name] = trial.frontend.mirror_on_gpu(args[position])
            args[position] = mirrors[name]
    return args


def _check(form: GpuForm, trial: Trial, outputs: list[Data]) -> tuple[str, ...]:
    """The time of a wrong answer is worth nothing, so every GPU result is compared."""
    doubts = []
    for position, (output, expected) in enumerate(zip(outputs, trial.outputs, strict=True)):
        actual = output if position in form.host_outputs else trial.frontend.to_host(output)
        if difference := trial.frontend.difference(actual, expected):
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
