"""Starting one rank for each CPU machine of a cluster, and ending them all."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import Self

import msgspec

from ape.cluster.cluster import Cluster
from ape.errors import RankLostError, WorkerError
from ape.workers import environment
from ape.workers.hosts import is_this_host
from ape.workers.mpi import mpi_library
from ape.workers.mpi.launcher import RANK_FAILURE, find_launcher, has_other_hosts
from ape.workers.mpi.remote import Rank, RankGroup, call_together
from ape.workers.mpi.rendezvous import ENDPOINT_VARIABLE, Endpoint, Listener
from ape.workers.supervised import SupervisedProcess

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 5
_LINES_QUOTED = 8
_KILLED = "ape was killed{}; its workers have been ended"


class Mpiexec:
    """A running `mpiexec`. `ranks` has each CPU machine's rank once the job is entered."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._launcher = find_launcher(cluster.mpi.launcher)
        self._group = RankGroup(self._quoted_output)
        self.ranks: dict[str, Rank] = {}

    def __enter__(self) -> Self:
        cluster = self._cluster
        with contextlib.ExitStack() as on_error:
            with Listener(other_hosts=has_other_hosts(cluster)) as listener:
                self._process = self._launch(listener.endpoint)
                on_error.callback(self._stop, at_once=True)
                self._accept_ranks(listener)
            self.ranks = {name: self._group.ranks[i] for i, name in enumerate(cluster.cpus)}
            self._check_versions()
            self._form_world()
            on_error.pop_all()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._stop(at_once=kind is not None or self._group.broken)

    def note_activity(self, activity: str) -> None:
        """Record what is under way, for the message that is printed if this process is killed."""
        self._process.print_if_killed(_KILLED.format(activity))

    def _launch(self, endpoint: Endpoint) -> SupervisedProcess:
        variables = environment.for_a_child()
        if not has_other_hosts(self._cluster) and not environment.variables(environment.TRANSPORT):
            variables |= environment.LOOPBACK_ONLY
        variables[ENDPOINT_VARIABLE] = msgspec.json.encode(endpoint).decode()
        if paths := variables.get("PYTHONPATH"):  # ranks start in another folder
            absolute = (str(Path(path).absolute()) for path in paths.split(os.pathsep))
            variables["PYTHONPATH"] = os.pathsep.join(absolute)
        # Not SIGKILL: only the launcher can end the ranks on other hosts.
        command = self._launcher.command(self._cluster)
        process = SupervisedProcess(command, variables, stop_signal=signal.SIGTERM)
        process.print_if_killed(_KILLED.format(""))
        return process

    def _accept_ranks(self, listener: Listener) -> None:
        names, seconds = self._cluster.cpus, self._cluster.mpi.start_seconds
        deadline = time.monotonic() + seconds
        while len(self._group.ranks) < len(names):
            if arrival := listener.next_rank(_POLL_SECONDS):
                hello, channel = arrival
                self._group.add(hello, channel, names[hello.index])
            elif self._process.exit_status() is not None:
                raise self._no_start(f"{self._launcher.path} gave up")
            elif RANK_FAILURE.search(text := "\n".join(self._printed())) or "execvp error" in text:
                raise self._no_start("its `python` could not run ape")
            elif time.monotonic() > deadline:
                raise self._no_start(f"no answer in {seconds:g} s (`start_seconds` under [mpi])")

    def _no_start(self, cause: str) -> WorkerError:
        absent = [name for i, name in enumerate(self._cluster.cpus) if i not in self._group.ranks]
        suspects = _suspects(self._cluster, absent, self._printed())
        listed = ", ".join(f"{n!r} (address {self._cluster.address_of(n)})" for n in suspects)
        return WorkerError(f"no worker started on machine {listed}: {cause}{self._quoted_output()}")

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
            everyone = dict.fromkeys(self.ranks.values(), ())
            positions = call_together(mpi_library.join, everyone, seconds)
        except RankLostError:  # they wait for one another, so the first to fail may be blameless
            raise WorkerError(
                f"the workers on {', '.join(map(repr, self.ranks))} started, but could not reach "
                f"one another over MPI{self._quoted_output()}"
            ) from None
        for rank, (number, size) in zip(self.ranks.values(), positions, strict=True):
            rank.number = number
            if size != len(self.ranks):
                raise WorkerError(
                    f"{rank} is in an MPI world of {size}, not {len(self.ranks)}: the launcher, "
                    f"{self._launcher}, doesn't match the library, {rank.hello.versions['MPI']}"
                )

    def _printed(self) -> list[str]:
        lines = self._process.last_lines(8192)
        return list(dict.fromkeys(line for line in lines if line.strip("-=*")))

    def _quoted_output(self) -> str:
        quoted = "".join(f"\n    {line}" for line in self._printed()[:_LINES_QUOTED])
        return f". The launcher said:{quoted}" if quoted else ""

    def _stop(self, *, at_once: bool) -> None:
        self._group.close()  # an idle rank exits when its connection closes
        self._process.stop(0 if at_once else _EXIT_SECONDS)


def _suspects(cluster: Cluster, absent: list[str], printed: list[str]) -> list[str]:
    """The machines to blame for a failed start.

    One bad host can keep the rest from starting, so this prefers the first that the output names.
    """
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
