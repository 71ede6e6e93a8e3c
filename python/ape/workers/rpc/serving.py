"""The child of a `LocalWorker`: `python -m ape.workers.serving SOCKET PARENT [MODULE ...]`."""

import contextlib
import ctypes
import importlib
import os
import resource
import signal
import socket
import sys

from ape.workers.rpc.calls import replies
from ape.workers.rpc.channel import Channel
from ape.workers.tuning import memory_kept

_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    """Have Linux end this process when its parent ends, even if it is stuck in native code."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _serve(descriptor: str, parent: str, *modules: str) -> None:
    _die_with(int(parent))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # no core files in the user's folder
    os.set_inheritable(int(descriptor), False)
    channel = Channel(socket.socket(fileno=int(descriptor)))
    for module in modules:
        with contextlib.suppress(Exception):  # the call that needs it will report that
            importlib.import_module(module)
    with memory_kept(), contextlib.suppress(EOFError):
        while True:
            for reply in replies(channel.receive()):
                channel.send(reply)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
