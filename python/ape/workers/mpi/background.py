"""Moving values between MPI ranks while those ranks compute, for calls that follow each other."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from ape.workers.mpi import mpi_library
from ape.workers.mpi.communicator import chunks, wait_for
from ape.workers.rpc.channel import frames_of

_HEADERS, _FRAMES = 4, 5  # tags
_NAP_SHARE, _SHORTEST_NAP_SECONDS, _LONGEST_NAP_SECONDS = 0.1, 2e-4, 4e-3
_POLLS = 8  # for each nap, since MPI may move only one fragment in each

MessageKey = tuple[int, str]  # the other rank, and the value's name


@dataclass(eq=False)
class _Incoming:
    """A small message has its `value`. A bulky one is a pickle and its arrays, of these `sizes`."""

    key: MessageKey
    value: object
    sizes: Sequence[int]
    frames: list[memoryview] = field(default_factory=list)
    requests: list[Any] = field(default_factory=list)

    @property
    def has_arrived(self) -> bool:
        return len(self.frames) == len(self.sizes) and not self.requests


class BackgroundCommunicator:
    """As `Communicator`, but a thread polls MPI, which moves nothing otherwise.

    `expected` has the messages that each call receives, and how many of each may arrive early. One
    of each may be on its way out. So memory is bounded, however fast a sender is.
    """

    def __init__(self, expected: Mapping[MessageKey, int]) -> None:
        self._world, self._all_done = mpi_library.world(), mpi_library.library().Request.Testall
        self._sending: dict[MessageKey, list[Any]] = {}
        self._expected = expected
        self._incoming = {key: deque[_Incoming]() for key in expected}
        self._not_begun = {rank: deque[_Incoming]() for rank, _ in self._incoming}
        self._turn = threading.Condition()  # MPI takes calls from one thread at a time
        self._changed_at = time.perf_counter()
        self._is_in_call = self._is_closed = False
        thread = ThreadPoolExecutor(1, "ape")
        self._polling = thread.submit(self._keep_polling)
        thread.shutdown(wait=False)

    def send(self, name: str, value: object, rank: int, bulky: bool) -> None:
        """Wait for the last call's value to leave, and start this one. Don't change it after."""
        frames = frames_of(value) if bulky else []
        header = name, None if bulky else value, list(map(len, frames))
        with self._turn:
            self._poll_until(lambda: (rank, name) not in self._sending)
            requests = self._sending[rank, name] = [self._world.isend(header, rank, _HEADERS)]
            requests += (self._world.Isend(chunk, rank, _FRAMES) for chunk in chunks(frames))
            self._hand_over()

    def receive(self, name: str, rank: int) -> Any:
        queue = self._incoming[rank, name]
        with self._turn:
            self._poll_until(lambda: bool(queue) and queue[0].has_arrived)
            message, self._is_in_call = queue.popleft(), True
            self._hand_over()
        if not message.sizes:
            return message.value
        return pickle.loads(message.frames[0], buffers=message.frames[1:])

    def flush(self) -> None:
        """End a call. What it sent may still be on its way."""
        self._is_in_call = False

    def finish(self) -> None:
        """Wait until all that was sent has left."""
        with self._turn:
            self._poll_until(lambda: not self._sending)

    def close(self) -> None:
        with self._turn:
            self._is_closed = True
            self._turn.notify()
        self._polling.result()

    def _hand_over(self) -> None:
        self._changed_at = time.perf_counter()
        self._turn.notify()

    def _poll_until(self, is_done: Callable[[], bool]) -> None:
        def poll() -> bool:
            for _ in range(_POLLS):
                if is_done():
                    return True
                self._poll()
            return is_done()

        wait_for(poll)

    def _has_work(self) -> bool:
        ready = (
            len(queue := self._incoming[key]) >= ahead and queue[ahead - 1].has_arrived
            for key, ahead in self._expected.items()
        )
        return bool(self._sending) or (self._is_in_call and not all(ready))

    def _keep_polling(self) -> None:
        """Naps grow while nothing changes, since the thread may share a core with the nodes."""
        with self._turn:
            while not self._is_closed:
                for _ in range(_POLLS):
                    if self._has_work():
                        self._poll()
                nap = _NAP_SHARE * (time.perf_counter() - self._changed_at)
                nap = min(max(nap, _SHORTEST_NAP_SECONDS), _LONGEST_NAP_SECONDS)
                self._turn.wait(nap if self._has_work() else None)

    def _poll(self) -> None:
        self._sending = {key: own for key, own in self._sending.items() if not self._all_done(own)}
        for rank, not_begun in self._not_begun.items():
            while self._world.Iprobe(rank, _HEADERS):
                name, value, sizes = self._world.recv(None, rank, _HEADERS)
                self._incoming[rank, name].append(message := _Incoming((rank, name), value, sizes))
                if sizes:
                    not_begun.append(message)
            while not_begun and self._has_room(not_begun[0]):
                self._begin_receiving(not_begun[0], rank)
                not_begun.popleft()
        for message in chain.from_iterable(self._incoming.values()):
            if message.requests and self._all_done(message.requests):
                message.requests.clear()

    def _has_room(self, message: _Incoming) -> bool:
        return self._incoming[message.key].index(message) < self._expected[message.key]

    def _begin_receiving(self, message: _Incoming, rank: int) -> None:
        message.frames = [np.empty(nbytes, np.uint8).data for nbytes in message.sizes]
        message.requests = [self._world.Irecv(c, rank, _FRAMES) for c in chunks(message.frames)]
        self._changed_at = time.perf_counter()
