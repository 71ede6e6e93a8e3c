"""The worker's side of `process.Worker`: `python -m ape.workers.serving SOCKET PARENT`."""

import ctypes
import os
import pickle
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle

from ape.errors import ApeError, WorkerError, summarise

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int, how: signal.Signals = signal.SIGKILL) -> None:
    """Have Linux end this process when its parent ends, even if it is stuck in native code."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(how))
    if os.getppid() != parent:
        os._exit(1)


def replies(request: bytes) -> Iterator[tuple[str, Any]]:
    """Run a pickled request: "begun", an "item" for each that it yields, then "done" or "error"."""
    begun = False
    try:
        generator, args = pickle.loads(request)
        del request
        begun = True
        yield "begun", None
        for item in generator(*args):
            yield "item", item
        yield "done", None
    except Exception as error:
        if not begun:
            yield "begun", None
        yield "error", _for_the_parent(error)


def _for_the_parent(error: Exception) -> ApeError:
    """Other libraries' errors may not unpickle, so they travel as text."""
    if isinstance(error, ApeError):
        return error
    report = WorkerError(f"the worker raised {summarise(error)}")
    report.add_note("".join(traceback.format_exception(error)))
    return report


def serve(connection: Connection) -> None:
    while True:
        try:
            answers = replies(connection.recv_bytes())
        except EOFError:
            return
        for reply in answers:
            connection.send_bytes(cloudpickle.dumps(reply))


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core files in the user's folder
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])))
