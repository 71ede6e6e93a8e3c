"""The program of a `LocalWorker`: `python -m ape.workers.rpc.child SOCKET [MODULE ...]`."""

import contextlib
import importlib
import os
import socket
import sys

from ape.workers.rpc.channel import Channel
from ape.workers.rpc.serving import serve
from ape.workers.tuning import memory_kept


def _main(descriptor: str, *modules: str) -> None:
    os.set_inheritable(int(descriptor), False)
    for module in modules:
        with contextlib.suppress(Exception):  # the call that needs it will report that
            importlib.import_module(module)
    with memory_kept():
        serve(Channel(socket.socket(fileno=int(descriptor))))


if __name__ == "__main__":
    _main(*sys.argv[1:])
