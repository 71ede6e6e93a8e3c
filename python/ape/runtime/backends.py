"""Where a plan's parts run: in this process, or in one MPI rank for each host."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any, Protocol

from ape.errors import ApeError, RankLostError, WorkerError
from ape.graph.protocols import Data
from ape.runtime.executor import Executor, Watcher
from ape.runtime.parts import Part
from ape.runtime.tracing import Tracer
from ape.scheduling.lowering.steps import Launch
from ape.scheduling.run_record import Span
from ape.workers.mpi import mpi_library
from ape.workers.mpi.communicator import Communicator
from ape.workers.mpi.remote import Rank, SilenceError
from ape.workers.rpc.calls import for_another_process
from ape.workers.threads import thread_limit
from ape.workers.tuning import memory_kept

_MOST_SLOW_CALLS = 5  # more calls than this are timed at once only if they are quick


class Backend(Protocol):
    needs_on_host: list[bool]  # for each value that a call is fed

    @property
    def lost(self) -> bool:
        """Whether a crash, a hang or an interruption has made it unusable."""

    def keep(self, values: Mapping[str, Data]) -> None: ...

    def call(self, fed: Sequence[Data]) -> list[Data]: ...

    def timed(self, fed: Sequence[Data], count: int, call: Callable[[], object]) -> list[float]:
        """The times of `count` calls. `call` makes one as a user in this process would."""

    def traced(self, fed: Sequence[Data]) -> list[Span]: ...

    def close(self) -> None: ...


class LocalBackend:
    lost = False

    def __init__(self, part: Part, threads: int | None, *, on_device: bool = False) -> None:
        self._host, self._executor = part.host, Executor(part, on_device=on_device)
        launches = (step for step in part.routine.steps if isinstance(step, Launch))
        computes = any(step.machine == part.host for step in launches)
        self._limit = thread_limit(threads if computes else None)
        self._held = contextlib.ExitStack()
        self._held.enter_context(memory_kept())
        self._held.callback(self._executor.close)
        self.needs_on_host, self.keep = self._executor.needs_on_host, self._executor.keep

    def call(self, fed: Sequence[Data], watcher: Watcher = iter) -> list[Data]:
        with self._limit():
            return self._executor.call(fed, watcher)

    def timed(self, fed: Sequence[Data], count: int, call: Callable[[], object]) -> list[float]:
        return [_seconds(call) for _ in range(count)]

    def traced(self, fed: Sequence[Data]) -> list[Span]:
        self.call(fed, tracer := Tracer(self._executor, self._host))
        return list(tracer.spans())

    def close(self) -> None:
        self._held.close()


class MpiBackend:
    """Inputs go to the home rank, and outputs come back, outside MPI and outside the clock."""

    _tickets = itertools.count()

    def __init__(
        self, parts: Sequence[Part], ranks: Mapping[str, Rank], threads: Mapping[str, int | None]
    ) -> None:
        self._parts, self._pack = parts, parts[0].arrays.pack
        self._ranks = [ranks[part.host] for part in parts]
        self._ticket = os.getpid(), next(self._tickets)
        self.needs_on_host = [True] * len(parts[0].fed)
        numbers = {part.host: ranks[part.host].number for part in parts}
        self._ask("", [(part, numbers, threads[part.host]) for part in parts])

    @property
    def lost(self) -> bool:
        return self._ranks[0].roster.broken

    def keep(self, values: Mapping[str, Data]) -> None:
        shares = (values.keys() & part.resident for part in self._parts)
        self._ask("keep", [({name: self._pack(values[name]) for name in own},) for own in shares])

    def call(self, fed: Sequence[Data]) -> list[Data]:
        return list(self._ask("call", self._feeding(fed))[0])

    def timed(self, fed: Sequence[Data], count: int, call: Callable[[], object]) -> list[float]:
        patience = min(count, _MOST_SLOW_CALLS)
        return list(self._ask("timed", self._feeding(fed, count), patience)[0])

    def traced(self, fed: Sequence[Data]) -> list[Span]:
        return [span for spans in self._ask("traced", self._feeding(fed)) for span in spans]

    def close(self) -> None:
        if not self.lost:
            self._ask("close", [()] * len(self._ranks))

    def _feeding(self, fed: Sequence[Data], *more: object) -> list[tuple[object, ...]]:
        return [(list(map(self._pack, fed)), *more), *[([], *more)] * (len(self._ranks) - 1)]

    def _ask(
        self, method: str, arguments: Sequence[tuple[object, ...]], patience: int = 1
    ) -> list[Any]:
        """The ranks get `patience` times their timeout."""
        roster, seconds = self._ranks[0].roster, patience * self._ranks[0].timeout_seconds
        if roster.broken:
            raise RankLostError("the workers were lost or interrupted earlier; make a new function")
        try:
            waits = [
                rank.begin(_serve, self._ticket, method, own, seconds=seconds)
                for rank, own in zip(self._ranks, arguments, strict=True)
            ]
            answers = [wait() for wait in waits]
        except BaseException as error:
            roster.broken = True  # some ranks may be waiting for others that were never asked
            if isinstance(error, SilenceError) and len(self._ranks) > 1:
                raise SilenceError(
                    f"the workers gave no answer in {seconds:g} s. They wait for each other, "
                    f"so any may have hung: {', '.join(map(str, self._ranks))}. "
                    "If a call takes that long, raise the timeout"
                ) from None
            raise
        for answer in answers:
            if isinstance(answer, ApeError):
                raise answer
        return answers


_MEMBERS: dict[object, "_Member"] = {}


def _serve(ticket: object, method: str, arguments: tuple[Any, ...]) -> object:
    """In a rank. An error is given as the answer, because raising it would end the job."""
    try:
        if not method:
            _MEMBERS[ticket] = _Member(*arguments)
        elif method != "close":
            return getattr(_MEMBERS[ticket], method)(*arguments)
        elif ticket in _MEMBERS:
            _MEMBERS.pop(ticket).held.close()
    except Exception as error:
        return for_another_process(error)
    return None


class _Member:
    def __init__(self, part: Part, numbers: Mapping[str, int], threads: int | None) -> None:
        self._part, self._numbers, self._communicator = part, numbers, Communicator()
        self._executor = Executor(part, self)
        self.keep, self.flush = self._executor.keep, self._communicator.flush
        self.held = contextlib.ExitStack()
        self.held.enter_context(memory_kept())
        self.held.enter_context(thread_limit(threads)())
        self.held.callback(self._executor.close)

    def send(self, name: str, value: object, host: str, bulky: bool) -> None:
        self._communicator.send(name, value, self._numbers[host], bulky)

    def receive(self, name: str, host: str) -> Any:
        return self._communicator.receive(name, self._numbers[host])

    def call(self, fed: Sequence[Data]) -> list[object]:
        return list(map(self._part.arrays.pack, self._executor.call(fed)))

    def timed(self, fed: Sequence[Data], count: int) -> list[float]:
        times = []
        for _ in range(count):
            with self._in_step():
                times.append(_seconds(lambda: self._executor.call(fed)))
        return times

    def traced(self, fed: Sequence[Data]) -> list[Span]:
        tracer = Tracer(self._executor, self._part.host)
        with self._in_step():
            self._executor.call(fed, tracer)
        return list(tracer.spans())

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """The ranks that take part start together, and stop together if any of them fails."""
        self._meet(failed=False)
        try:
            yield
        except Exception:
            self._meet(failed=True)
            raise
        if self._meet(failed=False):
            raise WorkerError("a step failed on another machine")

    def _meet(self, failed: bool) -> bool:
        world, (first, *others) = mpi_library.world(), self._numbers.values()
        if world.rank != first:
            world.send(failed, first)
            return bool(world.recv(source=first, tag=0))
        failed = any([failed, *(world.recv(source=other, tag=0) for other in others)])
        for other in others:
            world.send(failed, other)
        return failed


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start
