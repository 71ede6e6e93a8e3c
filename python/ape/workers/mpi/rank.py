"""The program of an MPI rank.

The death of a rank ends the whole job, so a rank does only what needs MPI. It relays all other
calls to a child, which is replaced if a node crashes it: see `remote.RankChild`.
"""

import contextlib
import os
import platform
import resource
import socket
import sys

import msgspec

import ape
from ape.errors import WorkerError
from ape.workers.mpi import mpi_library
from ape.workers.mpi.rendezvous import ENDPOINT_VARIABLE, Endpoint, Hello, connect
from ape.workers.rpc.channel import Message
from ape.workers.rpc.serving import serve


def serve_controller(endpoint: Endpoint, index: int) -> Message | None:
    """Serve until the controller hangs up, or sends the job's "result", which is given."""
    with contextlib.closing(connect(endpoint, _hello(index))) as channel:
        return serve(channel)


def main(index: str) -> None:
    """What ape's launcher starts. `index` says which CPU machine this is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        endpoint = msgspec.json.decode(os.environ.pop(ENDPOINT_VARIABLE), type=Endpoint)
        serve_controller(endpoint, int(index))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)  # an ordinary exit would wait in MPI_Finalize for the other ranks


def _hello(index: int) -> Hello:
    versions = {"Python": platform.python_version(), "ape": ape.__version__}
    try:
        return Hello(index, socket.gethostname(), versions | {"MPI": mpi_library.library_version()})
    except WorkerError as error:
        return Hello(index, socket.gethostname(), versions, str(error))
