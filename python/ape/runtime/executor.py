"""Executes one host's steps, and those of its GPUs, with the calls that the profile timed."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import apecore
from ape.errors import NoGpuFormError
from ape.graph.protocols import ArrayBackend, Call, Data
from ape.graph.state import loaded
from ape.runtime.actions import Action, StepError, ValueTable, launch_action, step_error, then_free
from ape.runtime.cuda_graphs import CudaGraphSegment, SegmentRecorder
from ape.runtime.gpus import Gpu
from ape.runtime.parts import Part
from ape.runtime.state import HostState
from ape.runtime.streaming import StreamedWeights
from ape.scheduling.lowering.steps import (
    Copy,
    Detach,
    Free,
    Launch,
    Prefetch,
    Recv,
    Replay,
    Send,
    Slot,
    StaticCopy,
    Step,
    WaitCopy,
    WaitPrefetch,
    reads,
)
from ape.workers.tuning import shorten_blas_spin
from apecore.api.arrays import is_dense
from apecore.api.execution import current_everywhere
from apecore.api.hardware import set_device

# Yields the actions one by one, so that it can read a clock before and after each is run.
Watcher = Callable[[Sequence[Action]], Iterable[Action]]


class Messenger(Protocol):
    def send(self, name: str, value: object, host: str, bulky: bool) -> None: ...

    def receive(self, name: str, host: str) -> Any: ...

    def flush(self) -> None: ...


class Executor:
    """Runs one host's part of a plan, call after call.

    With `on_device`, an output that a GPU makes stays there, unless the host needs it too.
    """

    def __init__(
        self, part: Part, messenger: Messenger | None = None, *, on_device: bool = False
    ) -> None:
        self._part, self._arrays, self._messenger = part, part.arrays, messenger
        self.table, self._recorder = ValueTable(), SegmentRecorder(part.arrays)
        steps = part.routine.steps
        used = {step.machine for step in steps if isinstance(step, Launch | Replay)}
        self.gpus = {
            name: Gpu(device, part.arrays, self.table)
            for name, device in part.devices.items()
            if name in used
        }
        prefetches = [step for step in steps if isinstance(step, Prefetch)]
        self._streamed = {
            name: StreamedWeights(gpu, [s for s in prefetches if s.machine == name], part.arrays)
            for name, gpu in self.gpus.items()
        }
        self._eager = [
            current_everywhere(gpu.stream)
            for name, gpu in self.gpus.items()
            if self._launches_on(name)
        ]
        read_here = {slot for step in steps if not isinstance(step, Copy) for slot in reads(step)}
        fed, results = ([Slot(v, part.host) for v in own] for own in (part.fed, part.results))
        self.kept_on_gpu = set(results) - read_here if on_device else set()
        self.kept_on_gpu -= {step.source for step in steps if isinstance(step, Copy)}
        self._fed = self.table.places(fed)
        self._results = self.table.places(map(self._given_away, results))
        self.needs_on_host = [slot in read_here for slot in fed]
        state = dict(part.routine.state)
        self._constants = part.routine.resident - state.keys()
        self._state = HostState(state, part.rewound, part.arrays, self.gpus, self.table)
        self.actions = list(self._actions(steps))
        for index, (run, step) in enumerate(self.actions if state else ()):
            if self._overwrites(step):
                self.actions[index] = Action(self._state.noting_write(run), step)
                break
        self._reserve_gpu_memory()
        shorten_blas_spin()
        self.table.places(part.routine.resident)
        self._between_calls: list[Data] = list(self.table.values)

    def keep(self, values: Mapping[str, Data]) -> None:
        """Put resident values where they are used. State is copied, so they are never changed."""
        self._state.set(values, self._between_calls)
        for slot in self._constants:
            if slot.value in values:
                data = loaded(values[slot.value])
                if gpu := self.gpus.get(slot.machine):
                    self._recorder.forget()
                    with apecore.use_device(gpu.device), current_everywhere(gpu.stream):
                        data = self._for_gpu(slot, data)
                self._between_calls[self.table.place(slot)] = data
        self.table.values[:] = self._between_calls

    def rewind(self) -> None:
        """Restore as much of the state as a call on the same inputs needs to repeat the first."""
        self._state.rewind(self._between_calls)

    def state(self) -> dict[str, Data]:
        """A copy in host memory of the state that this host and its GPUs change in place."""
        return self._state.copies(self._between_calls)

    @property
    def wrote_state(self) -> bool:
        """Whether the last call may have changed that state, even if it then failed."""
        return self._state.was_written

    def call(
        self, fed: Sequence[Data], watcher: Watcher = iter, synchronize: bool = True
    ) -> list[Data]:
        """Run every step on the values that change between calls, and return the results.

        If a step fails, every message is still sent and received, so no other host hangs.
        Without `synchronize`, the GPUs may still be working when this returns.
        """
        values, self._state.was_written = self.table.values, False
        for place, data in zip(self._fed, fed, strict=True):
            values[place] = data
        try:
            if self.gpus:
                self._run_with_gpus(watcher, synchronize)
            else:
                self._run(watcher, synchronize)
            self._state.advance(self._between_calls)
            return [values[place] for place in self._results]
        finally:
            values[:] = self._between_calls

    @property
    def replayed_all(self) -> bool:
        """Whether the last call replayed every segment."""
        return self._recorder.whole and not self._recorder.missed

    def close(self) -> None:
        self._recorder.forget()
        self._recorder.segments.clear()
        for gpu in self.gpus.values():
            gpu.close()
        for held in (
            self.actions,
            self._between_calls,
            self.table.values,
            self.gpus,
            self._streamed,
            self._eager,
        ):
            held.clear()

    def _reserve_gpu_memory(self) -> None:
        for name, gpu in self.gpus.items():
            sizes = [
                nbytes
                for slot, nbytes in self._part.resident_nbytes.items()
                if slot.machine == name and slot.value not in self._streamed[name]
            ]
            with apecore.use_device(gpu.device), current_everywhere(gpu.stream):
                self._arrays.reserve_gpu_memory(sizes)

    def _for_gpu(self, slot: Slot, data: Data) -> Data:
        if slot.value in (streamed := self._streamed[slot.machine]):
            return streamed.keep(slot.value, data)
        return self._arrays.to_gpu(data)

    def _run_with_gpus(self, watcher: Watcher, synchronize: bool) -> None:
        self._recorder.begin_call()
        with apecore.use_device(next(iter(self.gpus.values())).device):
            if self._eager:
                with contextlib.ExitStack() as streams:
                    for redirection in self._eager:
                        streams.enter_context(redirection)
                    self._run(watcher, synchronize)
            else:
                self._run(watcher, synchronize)

    def _run(self, watcher: Watcher, synchronize: bool) -> None:
        remaining, action, all_ran = iter(watcher(self.actions)), None, False
        try:
            for action in remaining:
                action.run()
            all_ran = True
            for gpu in self.gpus.values() if synchronize else ():
                gpu.stream.synchronize()
        except BaseException as error:
            for gpu in self.gpus.values():
                gpu.drain()
            if action is None or not isinstance(error, Exception):
                raise
            failure = step_error(error, action.step)
            unsent = [action] if isinstance(action.step, Send) and not all_ran else []
            self._forward_failure(failure, [*unsent, *remaining])
            if failure is error:
                raise
            raise failure from error
        finally:
            if self._messenger:
                self._messenger.flush()

    def _forward_failure(self, failure: StepError, actions: Iterable[Action]) -> None:
        """Send the failure in place of each remaining message, and discard those that arrive."""
        for _, step in actions:
            if self._messenger and isinstance(step, Send):
                self._messenger.send(step.source.value, failure, step.destination.machine, False)
            elif self._messenger and isinstance(step, Recv):
                self._messenger.receive(step.source.value, step.source.machine)

    def _actions(self, steps: Sequence[Step], current: Gpu | None = None) -> Iterator[Action]:
        for step, frees in _with_their_frees(steps):
            gpu, places = self.gpu_of(step), self.table.places(frees)
            with apecore.use_device(gpu.device) if gpu else contextlib.nullcontext():
                if isinstance(step, Launch):
                    run = launch_action(self._call_of(step), step, self.table, places)
                else:
                    run = then_free(self._non_launch(step, gpu), self.table, places)
            if gpu and gpu is not current:
                run, current = partial(_on_device, gpu.device, run), gpu
            yield Action(run, step)

    def gpu_of(self, step: Step) -> Gpu | None:
        if isinstance(step, Copy | WaitCopy):
            return self.gpus.get(step.source.machine) or self.gpus.get(step.destination.machine)
        if isinstance(step, Launch | Replay | StaticCopy | Prefetch | WaitPrefetch):
            return self.gpus.get(step.machine)
        return None

    def _call_of(self, step: Launch) -> Call:
        job = self._part.jobs[step.node]
        if step.machine == self._part.host:
            return job.cpu_call(self._part.runner)
        try:
            return job.gpu_form().call
        except NoGpuFormError as error:
            raise NoGpuFormError(f"node {step.node} can't run on {step.machine}: {error}") from None

    def _non_launch(self, step: Step, gpu: Gpu | None) -> Callable[[], None]:
        match step:
            case Replay() if gpu:
                actions = list(self._actions(step.steps, gpu))
                return CudaGraphSegment(step, actions, self.table, gpu.stream, self._recorder)
            case StaticCopy(slot) if gpu:
                return gpu.static_copy(slot)
            case Copy(source) if gpu and source.machine == self._part.host:
                return gpu.upload(step)
            case Copy(_, slot) if gpu:
                return gpu.keep_on_gpu(step) if slot in self.kept_on_gpu else gpu.download(step)
            case WaitCopy(_, slot) if gpu:
                return gpu.finish(slot)
            case Prefetch(machine):
                return self._streamed[machine].uploads[step].start
            case WaitPrefetch(prefetch):
                return self._streamed[step.machine].uploads[prefetch].wait
            case Recv():
                return partial(self._receive, step, self.table.place(step.destination))
            case Send():
                return partial(self._send, step, self.table.place(step.source))
        assert isinstance(step, Detach)
        return partial(self._detach, *self.table.places((step.slot, self._given_away(step.slot))))

    def _send(self, step: Send, place: int) -> None:
        assert self._messenger is not None
        packed = for_sending(self._arrays, self.table.values[place])
        self._messenger.send(step.source.value, packed, step.destination.machine, step.bulky)

    def _receive(self, step: Recv, place: int) -> None:
        assert self._messenger is not None
        data = self._messenger.receive(step.source.value, step.source.machine)
        if isinstance(data, StepError):
            raise data
        self.table.values[place] = data

    def _detach(self, source: int, destination: int) -> None:
        self.table.values[destination] = self._arrays.copy(self.table.values[source])

    def _given_away(self, result: Slot) -> Slot:
        """Where the caller finds a result. The next state's own slot must not get its copy."""
        is_state = any(result == new for _, new in self._part.routine.state)
        return Slot(result.value, "") if is_state else result

    def _overwrites(self, step: Step) -> bool:
        if isinstance(step, Replay):
            return any(map(self._overwrites, step.launches))
        return isinstance(step, Launch) and step.node in self._part.writers

    def _launches_on(self, machine: str) -> bool:
        return any(isinstance(s, Launch) and s.machine == machine for s in self._part.routine.steps)


def for_sending(arrays: ArrayBackend, data: Data) -> object:
    """The data as a message carries it. A view with gaps is copied, to leave its base behind."""
    array = arrays.as_array(data)
    if array is not None and not is_dense(array.shape, array.strides, array.itemsize):
        data = arrays.from_array(array.copy("K"), arrays.layout(data).dtype)
    return arrays.pack(data)


def _on_device(device: int, run: Callable[[], None]) -> None:
    set_device(device)
    run()


def _with_their_frees(steps: Sequence[Step]) -> list[tuple[Step, list[Slot]]]:
    grouped: list[tuple[Step, list[Slot]]] = []
    for step in steps:
        if isinstance(step, Free):
            grouped[-1][1].append(step.slot)
        else:
            grouped.append((step, []))
    return grouped
