"""A worker process on this host, so that a crash takes the worker and not the caller."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Self

from ape.errors import WorkerError
from ape.workers import environment
from ape.workers.rpc.calls import Worker
from ape.workers.rpc.channel import Channel


class LocalWorker(Worker):
    """Calls functions in a child process, which starts on demand and dies with its parent.

    The child imports from `paths` and then from this process's, and works in `folder` if that
    exists on this host.
    """

    def __init__(
        self,
        threads: int | None = None,
        timeout_seconds: float = 600,
        paths: Sequence[str] = (),
        folder: str | None = None,
    ) -> None:
        self.timeout_seconds = timeout_seconds
        self._limits = dict.fromkeys(environment.THREADS, str(threads)) if threads else {}
        self._paths = paths
        self._folder = folder if folder and os.access(folder, os.X_OK) else None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, *modules: str) -> None:
        """Start now and import `modules`, while the caller does something else."""
        ours, theirs = socket.socketpair()
        # A node that prints would do so once for every sample, so its output is kept aside.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._started_in = self._surroundings()
        arguments = [str(theirs.fileno()), str(os.getpid()), *modules]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ape.workers.rpc.serving", *arguments],
                cwd=self._folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C goes to the parent, which ends the worker
            )
        self._connection = Channel(ours)

    def close(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it started
                process.wait()
            self._connection.close()
            self._output.close()

    def renew(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _channel(self) -> Channel:
        if self._process is not None and self._started_in != self._surroundings():
            self.close()  # it had a head start, and then a graph file changed them
        if self._process is None:
            self.start()
        return self._connection

    def _environment(self) -> dict[str, str]:
        paths = dict.fromkeys([*self._paths, *import_paths()])
        return environment.for_a_child() | self._limits | {"PYTHONPATH": os.pathsep.join(paths)}

    def _surroundings(self) -> object:
        # Libraries set variables of their own as they load, and will do so in the child too.
        settings = environment.variables((*environment.COMPUTING, *environment.LOADING, "CUDA_"))
        return settings, import_paths(), Path.cwd()

    def _abandon(self) -> None:
        self.close()

    def _hung(self, seconds: float) -> WorkerError:
        return WorkerError(f"the worker gave no answer in {seconds:g} s, and was ended")

    def _died(self) -> WorkerError:
        if self._process is None:
            return WorkerError("the worker could not be started")
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return WorkerError("the worker closed its connection")
        if status >= 0:
            cause = f"exited with status {status}"
        else:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if -status == signal.SIGKILL:
                cause += ", as happens when memory runs out"
        lines = last_lines(self._output, 300)
        last_words = f"; its last output was {lines[-1]!r}" if lines else ""
        return WorkerError(f"the worker {cause}{last_words}")


def import_paths() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]


def last_lines(output: IO[bytes], nbytes: int) -> list[str]:
    """The end of a file that another process may still be writing, less its blank lines."""
    start = max(0, os.fstat(output.fileno()).st_size - nbytes)
    text = os.pread(output.fileno(), nbytes, start).decode(errors="replace")
    return [line.strip() for line in text.splitlines() if line.strip()]
