"""Starting one rank for each CPU machine of a cluster, and ending them all."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Self

import msgspec

from ape.cluster.cluster import Cluster
from ape.errors import RankLostError, WorkerError
from ape.workers import environment
from ape.workers.hosts import is_this_host
from ape.workers.mpi import mpi_library
from ape.workers.mpi.launcher import RANK_FAILURE, find_launcher
from ape.workers.mpi.remote import Rank, Roster
from ape.workers.mpi.rendezvous import INVITATION_VARIABLE, Invitation, Reception
from ape.workers.rpc.process import last_lines

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5
_LINES_QUOTED = 8


class Mpiexec:
    """A running `mpiexec`. `ranks` has each CPU machine's rank once the job is entered."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._launcher = find_launcher(cluster.mpi.launcher)
        self._roster = Roster(self._last_words)
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._files = contextlib.ExitStack()
        self.ranks: dict[str, Rank] = {}

    def __enter__(self) -> Self:
        cluster = self._cluster
        other_hosts = not all(is_this_host(cluster.address_of(name)) for name in cluster.cpus)
        try:
            with Reception(other_hosts=other_hosts) as reception:
                self._launch(reception.invitation)
                self._gather(reception)
            self.ranks = {name: self._roster.ranks[i] for i, name in enumerate(cluster.cpus)}
            self._check_versions()
            self._form_world()
        except BaseException:
            self._end(at_once=True)
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._end(at_once=kind is not None or self._roster.broken)

    def note(self, doing: str) -> None:
        """Leave word of what is under way, for the message if this process is killed."""
        words = doing.encode(errors="replace")
        os.pwrite(self._memo.fileno(), words, 0)
        self._memo.truncate(len(words))

    def _launch(self, invitation: Invitation) -> None:
        self._output = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._memo = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        variables = environment.for_a_child()
        variables[INVITATION_VARIABLE] = msgspec.json.encode(invitation).decode()
        if paths := variables.get("PYTHONPATH"):  # ranks start in another folder
            absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(absolute)
        supervisor = [sys.executable, "-P", str(Path(__file__).with_name("supervisor.py"))]
        self._supervisor = subprocess.Popen(
            [*supervisor, str(os.getpid()), *self._launcher.command(self._cluster)],
            env=variables,
            stdin=self._memo,
            stdout=self._output,
            start_new_session=True,  # Ctrl-C goes to this process, which ends the job in order
        )

    def _gather(self, reception: Reception) -> None:
        assert self._supervisor is not None
        names, seconds = self._cluster.cpus, self._cluster.mpi.start_seconds
        deadline = time.monotonic() + seconds
        while len(self._roster.ranks) < len(names):
            if arrival := reception.admit(_POLL_SECONDS):
                hello, channel = arrival
                self._roster.add(hello, channel, names[hello.index])
            elif self._supervisor.poll() is not None:
                raise self._no_start(f"{self._launcher.path} gave up")
            elif RANK_FAILURE.search(text := "\n".join(self._printed())) or "execvp error" in text:
                raise self._no_start("its `python` could not run ape")
            if time.monotonic() > deadline:
                raise self._no_start(f"no answer in {seconds:g} s (`start_seconds` under [mpi])")

    def _no_start(self, cause: str) -> WorkerError:
        absent = [name for i, name in enumerate(self._cluster.cpus) if i not in self._roster.ranks]
        suspects = _suspects(self._cluster, absent, self._printed())
        listed = ", ".join(f"{n!r} (address {self._cluster.address_of(n)})" for n in suspects)
        return WorkerError(f"no worker started on machine {listed}: {cause}{self._last_words()}")

    def _check_versions(self) -> None:
        first = next(iter(self.ranks.values()))
        for rank in self.ranks.values():
            rank.check_versions()
            library, usual = rank.hello.versions["MPI"], first.hello.versions["MPI"]
            if mismatch := self._launcher.mismatch(library):
                raise WorkerError(f"on {rank}, {mismatch}")
            if library.split(".")[:2] != usual.split(".")[:2]:
                raise WorkerError(f"{rank} has {library}, but {first} has {usual}; they must agree")

    def _form_world(self) -> None:
        seconds = self._cluster.mpi.start_seconds
        try:
            waits = [rank.begin(mpi_library.join, seconds=seconds) for rank in self.ranks.values()]
            positions = [wait() for wait in waits]
        except RankLostError:  # they wait for one another, so the first to fail may be blameless
            raise WorkerError(
                f"the workers on {', '.join(map(repr, self.ranks))} started, but could not reach "
                f"one another over MPI{self._last_words()}"
            ) from None
        for rank, (number, size) in zip(self.ranks.values(), positions, strict=True):
            rank.number = number
            if size != len(self.ranks):
                raise WorkerError(
                    f"{rank} is in an MPI world of {size}, not {len(self.ranks)}: the launcher, "
                    f"{self._launcher}, doesn't match the library, {rank.hello.versions['MPI']}"
                )

    def _printed(self) -> list[str]:
        lines = [] if self._output.closed else last_lines(self._output, 8192)
        return list(dict.fromkeys(line for line in lines if line.strip("-=*")))

    def _last_words(self) -> str:
        quoted = "".join(f"\n    {line}" for line in self._printed()[:_LINES_QUOTED])
        return f". The launcher said:{quoted}" if quoted else ""

    def _end(self, *, at_once: bool) -> None:
        with self._files:
            self._roster.close()  # idle ranks take this as the word to finish
            if self._supervisor is not None:
                try:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        self._supervisor.wait(0 if at_once else _EXIT_SECONDS)
                finally:
                    self._supervisor.terminate()
                    self._supervisor.wait()


def _suspects(cluster: Cluster, absent: list[str], printed: list[str]) -> list[str]:
    """One bad host can keep the rest from starting, so prefer the first that the output names."""
    if failed := RANK_FAILURE.findall("\n".join(printed)):
        return [cluster.cpus[int(index)] for index in failed]
    remote = [name for name in absent if not is_this_host(cluster.address_of(name))]
    clues = [(name, cluster.address_of(name).rpartition("@")[2]) for name in remote]
    clues += [(name, python) for name in absent if (python := cluster.machines[name].python)]
    for line in printed:
        whole_word = r"(?<![\w.-]){}(?![\w-]|\.\w)"
        if named := [n for n, clue in clues if re.search(whole_word.format(re.escape(clue)), line)]:
            return list(dict.fromkeys(named))
    return remote or absent
