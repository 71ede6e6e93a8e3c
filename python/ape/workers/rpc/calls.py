"""Calling a function in another process, wherever that process is.

A request is answered by "begun" once it is unpickled, an "item" for each thing that it yields,
and then "done" or "error". An MPI rank says "taken" before any of those.
"""

import contextlib
import pickle
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from ape.errors import ApeError, InputError, RankLostError, WorkerError, summarise
from ape.workers.rpc.channel import Channel, Message

T = TypeVar("T")

IMPORT_SECONDS = 120  # an import from a network file system can take this long


@dataclass
class Attempt:
    """What `Worker.attempt` gives. After the block, `error` is what ended it early, if anything."""

    error: WorkerError | None = None


class Worker(ABC):
    """The caller's side. A stream that is silent for `timeout_seconds` counts as hung."""

    timeout_seconds: float
    _request_kind = "call"

    def call(self, function: Callable[..., T], *args: Any) -> T:
        return self.begin(function, *args)()

    def begin(
        self, function: Callable[..., T], *args: Any, seconds: float = IMPORT_SECONDS
    ) -> Callable[[], T]:
        """Start a short call, and return a function that waits for its result."""
        results = self._items(_once, (function, *args), seconds)
        return lambda: list(results).pop()

    def stream(self, generator: Callable[..., Iterator[T]], *args: Any) -> Iterator[T]:
        """Start `generator(*args)`, and give what it yields. Leaving early ends the worker."""
        return self._items(generator, args, self.timeout_seconds)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[Attempt]:
        """If the worker fails within the block, replace its process and go on after the block."""
        outcome = Attempt()
        try:
            yield outcome
        except RankLostError:
            raise
        except WorkerError as error:
            outcome.error = error
            self.renew()

    def exchange(self, request: Message, seconds: float) -> Generator[Message, None, None]:
        """The replies to a request, still pickled."""
        finished, patience = False, self._first_patience()
        try:
            channel = self._channel()
            channel.send(request, patience)
            del request
            while not finished:
                reply = channel.receive(patience)
                finished = reply.kind in ("done", "error")
                patience = self._patience(IMPORT_SECONDS if reply.kind == "taken" else seconds)
                yield reply
        except (EOFError, OSError) as error:
            # A timeout with a number is the kernel's: the peer's host has left the network.
            silent = isinstance(error, TimeoutError) and error.errno is None
            raise self._hung(patience) if silent else self._died() from None
        finally:
            if not finished:
                self._abandon()

    @abstractmethod
    def renew(self) -> None:
        """Give the next call a new process. Some CUDA errors poison the one that they occur in."""

    @abstractmethod
    def _channel(self) -> Channel: ...

    @abstractmethod
    def _abandon(self) -> None: ...

    @abstractmethod
    def _hung(self, seconds: float) -> WorkerError: ...

    @abstractmethod
    def _died(self) -> WorkerError: ...

    def _first_patience(self) -> float:
        return IMPORT_SECONDS

    def _patience(self, seconds: float) -> float:
        return seconds

    def _items(
        self, generator: Callable[..., Iterator[T]], args: tuple[Any, ...], seconds: float
    ) -> Iterator[T]:
        answers = self.exchange(_request(self._request_kind, generator, args, seconds), seconds)
        next(answers)
        return _contents(answers)


def replies(request: Message) -> Iterator[Message]:
    """The worker's side."""
    begun = False
    try:
        generator, args = Message(request.kind, request.frames[1:]).content()
        begun = True
        yield Message("begun")
        for item in generator(*args):
            yield Message.of("item", item)
        yield Message("done")
    except Exception as error:
        if not begun:
            yield Message("begun")
        yield Message.of("error", for_another_process(error))


def seconds_allowed(request: Message) -> float:
    """A request's limit on silence, which a rank reads without unpickling the rest."""
    return float(bytes(request.frames[0]))


def for_another_process(error: BaseException) -> ApeError:
    """Other libraries' errors may not unpickle, so they travel as text."""
    if isinstance(error, ApeError):
        return error
    report = WorkerError(f"the worker raised {summarise(error)}")
    report.add_note("".join(traceback.format_exception(error)))
    return report


def _request(kind: str, generator: object, args: object, seconds: float) -> Message:
    try:
        work = Message.of(kind, (generator, args))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"the work can't be sent to a worker, because part of it doesn't pickle "
            f"({summarise(error)})"
        ) from error
    return Message(kind, [str(seconds).encode(), *work.frames])


def _contents(answers: Generator[Message, None, None]) -> Iterator[Any]:
    try:
        for reply in answers:
            if reply.kind == "item":
                yield reply.content()
            elif reply.kind == "error":
                raise reply.content()
    finally:
        answers.close()


def _once(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    yield function(*args)
