"""One CPU machine's steps, and its GPUs', executed with the calls that the profile timed."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import apecore
from ape.cluster.cluster import Cluster
from ape.errors import ApeError, InputError, NoGpuFormError, summarise
from ape.graph.frontend import Call, Data, Runner
from ape.graph.program import Program, Task
from ape.scheduling.steps import Copy, Free, Launch, Send, Slot, Step, Wait


class Executor:
    def __init__(
        self, program: Program, steps: Sequence[Step], cluster: Cluster, runner: Runner = "numpy"
    ) -> None:
        self._steps, self._frontend = steps, program.frontend
        self._devices = {name: cluster.machines[name].device for name in cluster.gpus}
        tasks = {task.name: task for task in program.tasks}
        self._calls = {
            step.node: self._prepared(tasks[step.node], step.machine, runner)
            for step in steps
            if isinstance(step, Launch)
        }

    def run(self, memory: dict[Slot, Data]) -> Iterator[Send | Wait]:
        """Messages are left to the caller, which reads or fills their slot before resuming."""
        for step in self._steps:
            match step:
                case Launch(node, machine, args, outputs):
                    with self._on(machine), _blaming(f"node {node} failed on {machine}"):
                        results = self._calls[node](*[memory[slot] for slot in args])
                    memory.update(zip(outputs, results, strict=True))
                case Copy(source, destination):
                    memory[destination] = self._copied(memory[source], source, destination)
                case Free(slot):
                    del memory[slot]
                case _:
                    yield step

    def _prepared(self, task: Task, machine: str, runner: Runner) -> Call:
        if machine not in self._devices:
            return task.job.cpu_call(runner)
        try:
            return task.job.gpu_form().call
        except NoGpuFormError as error:
            raise NoGpuFormError(f"node {task.name} can't run on {machine}: {error}") from None

    def _copied(self, data: Data, source: Slot, destination: Slot) -> Data:
        upward = destination.machine in self._devices
        gpu = destination.machine if upward else source.machine
        with (
            self._on(gpu),
            _blaming(f"{source.value} could not be copied to {destination.machine}"),
        ):
            return self._frontend.to_gpu(data) if upward else self._frontend.to_host(data)

    def _on(self, machine: str) -> contextlib.AbstractContextManager[Any]:
        if machine in self._devices:
            return apecore.use_device(self._devices[machine])
        return contextlib.nullcontext()


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except ApeError:
        raise
    except Exception as error:
        raise InputError(f"{place}: {summarise(error)}") from error
