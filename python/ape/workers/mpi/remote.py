"""The director's side of a job's ranks, however they were started."""

import contextlib
import os
import platform
import select
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ape
from ape.cluster.machines import Machine
from ape.errors import RankLostError, WorkerError
from ape.workers.mpi.rendezvous import Hello
from ape.workers.rpc.calls import Worker
from ape.workers.rpc.channel import Channel, Message
from ape.workers.rpc.process import import_paths

_GRACE_SECONDS = 5  # a rank gets this long to report that its child has hung
_IDLE_REPLY_SECONDS = 30


class SilenceError(RankLostError):
    """A rank has hung, or is waiting for one that has."""


class Roster:
    """The ranks that have reported. `last_words` gives what their launcher printed."""

    def __init__(self, last_words: Callable[[], str] = str) -> None:
        self.ranks: dict[int, Rank] = {}
        self.broken = False
        self._last_words = last_words
        self._hang_ups = select.epoll()
        self._by_descriptor: dict[int, Rank] = {}
        self._first_lost: Rank | None = None
        self._lock = threading.Lock()

    def add(self, hello: Hello, channel: Channel, name: str) -> None:
        rank = self.ranks[hello.index] = Rank(self, hello, channel, name)
        self._by_descriptor[channel.socket.fileno()] = rank
        self._hang_ups.register(channel.socket, select.EPOLLRDHUP)

    def loss(self, noticed_by: "Rank") -> RankLostError:
        """A launcher kills every rank when one dies, so blame the first that hung up."""
        with self._lock:
            if self._first_lost is None:
                events = [] if self._hang_ups.closed else self._hang_ups.poll(0)  # oldest first
                self._first_lost = self._by_descriptor[events[0][0]] if events else noticed_by
        return RankLostError(
            f"{self._first_lost} was lost: its MPI process died or its host went away"
            f"{self._last_words()}"
        )

    def close(self) -> None:
        with self._lock:
            self._hang_ups.close()
        for rank in self.ranks.values():
            rank.channel.close()


class Rank(Worker):
    """Calls functions in an MPI rank itself. An error in such a call ends the job."""

    _request_kind = "mpi"

    def __init__(self, roster: Roster, hello: Hello, channel: Channel, name: str) -> None:
        self.roster, self.hello, self.channel, self.name = roster, hello, channel, name
        self.number = hello.index  # in `mpi.world()`
        self.timeout_seconds = 600

    def check_versions(self) -> None:
        """Work travels as pickled code, which only the same Python and the same ape can run."""
        theirs = self.hello.versions
        python = platform.python_version()
        cure = "set that machine's `python` to an environment like this one"
        if theirs["Python"].split(".")[:2] != python.split(".")[:2]:
            raise WorkerError(f"{self} has Python {theirs['Python']}, not {python}; {cure}")
        if theirs["ape"] != ape.__version__:
            raise WorkerError(f"{self} has ape {theirs['ape']}, not {ape.__version__}; {cure}")
        if self.hello.trouble:
            raise WorkerError(f"on {self}, {self.hello.trouble}")

    def settle_in(self, machine: Machine) -> None:
        """Let the rank itself find the user's modules and files, as its child does."""
        self.call(partial(_settle_in, **_surroundings(machine)))

    def renew(self) -> None:
        raise RankLostError(f"the MPI process of {self} can't be replaced")

    def _channel(self) -> Channel:
        return self.channel

    def _patience(self, seconds: float) -> float:
        return seconds + _GRACE_SECONDS

    def _first_patience(self) -> float:
        return self._patience(min(self.timeout_seconds, _IDLE_REPLY_SECONDS))

    def _abandon(self) -> None:
        self.roster.broken = True

    def _hung(self, seconds: float) -> WorkerError:
        return SilenceError(f"{self} gave no answer in {seconds:g} s")

    def _died(self) -> WorkerError:
        return self.roster.loss(self)

    def __str__(self) -> str:
        return f"machine {self.name!r} (host {self.hello.hostname})"


class RankChild(Rank):
    """Calls functions in a rank's child, where a crash or a hang costs only that call."""

    _request_kind = "call"

    def __init__(self, rank: Rank, machine: Machine) -> None:
        super().__init__(rank.roster, rank.hello, rank.channel, rank.name)
        self.timeout_seconds = rank.timeout_seconds
        self._settings = {"threads": machine.threads, **_surroundings(machine)}
        self.renew()

    def renew(self) -> None:
        try:
            self.channel.send(Message.of("renew", self._settings), self._first_patience())
        except OSError:
            raise self._died() from None


def _surroundings(machine: Machine) -> dict[str, Any]:
    return {"paths": [] if machine.python else import_paths(), "folder": str(Path.cwd())}


def _settle_in(paths: list[str], folder: str) -> None:
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    with contextlib.suppress(OSError):
        os.chdir(folder)
