"""A worker process on this host, so that a crash takes the worker and not the caller."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, Self, TypeVar

import cloudpickle

from ape.errors import InputError, WorkerError, summarise

T = TypeVar("T")

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_START_SECONDS = 120  # an import from a network file system can take this long


class WorkerDiedError(WorkerError):
    """The worker crashed or hung, and is gone. The next call starts a new one."""


class Worker:
    """Calls functions in a child process, which starts on demand and dies with its parent.

    A call that is silent for `timeout_seconds` counts as hung.
    """

    def __init__(self, *, threads: int | None = None, timeout_seconds: float | None = None) -> None:
        self._limits = dict.fromkeys(_THREAD_VARIABLES, str(threads)) if threads else {}
        self._timeout_seconds = timeout_seconds
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., T], *args: Any) -> T:
        [result] = self.stream(_once, function, *args)
        return result  # type: ignore[no-any-return]

    def stream(self, generator: Callable[..., Iterator[T]], *args: Any) -> Iterator[T]:
        """What `generator(*args)` yields in the worker. Leaving early ends the worker."""
        request = _pickled((generator, args))
        if self._process is None:
            self._start()
        finished = False
        try:
            self._send(request)
            del request
            self._receive(_START_SECONDS)  # unpickling imports libraries; that isn't a hang
            while (reply := self._receive(self._timeout_seconds))[0] == "item":
                yield reply[1]
            finished = True
        finally:
            if not finished:
                self.close()
        if reply[0] == "error":
            raise reply[1]

    def close(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # with any compiler that it started
                process.wait()
            self._connection.close()
            self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        # A node that prints would do so once for every sample, so its output is kept aside.
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        path = os.pathsep.join(entry or os.curdir for entry in sys.path)
        arguments = [str(theirs.fileno()), str(os.getpid())]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ape.workers.serving", *arguments],
                env={**os.environ, **self._limits, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C goes to the parent, which ends the worker
            )
        self._connection = Connection(ours.detach())

    def _send(self, request: bytes) -> None:
        try:
            self._connection.send_bytes(request)
        except OSError:
            raise self._obituary() from None

    def _receive(self, timeout_seconds: float | None) -> tuple[str, Any]:
        try:
            if self._connection.poll(timeout_seconds):
                return pickle.loads(self._connection.recv_bytes())  # type: ignore[no-any-return]
        except (EOFError, OSError):
            raise self._obituary() from None
        raise WorkerDiedError(f"the worker gave no answer in {timeout_seconds:g} s, and was ended")

    def _obituary(self) -> WorkerDiedError:
        assert self._process is not None
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return WorkerDiedError("the worker closed its connection")
        if status >= 0:
            cause = f"exited with status {status}"
        else:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if -status == signal.SIGKILL:
                cause += ", as happens when memory runs out"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 300))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        last_words = f"; its last output was {lines[-1]!r}" if lines else ""
        return WorkerDiedError(f"the worker {cause}{last_words}")


def _once(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    yield function(*args)


def _pickled(request: object) -> bytes:
    try:
        return cloudpickle.dumps(request)  # type: ignore[no-any-return]
    except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"the work can't be sent to a worker, because part of it doesn't pickle "
            f"({summarise(error)})"
        ) from error
