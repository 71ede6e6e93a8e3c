"""What each MPI rank runs.

The death of a rank ends the whole job, so a rank does only what needs MPI. It passes all other
calls to a child, which it replaces if a node crashes it.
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
from ape.workers.mpi.rendezvous import INVITATION_VARIABLE, Hello, Invitation, report
from ape.workers.rpc.calls import replies, seconds_allowed
from ape.workers.rpc.channel import Channel, Message
from ape.workers.rpc.process import LocalWorker


def attend(invitation: Invitation, index: int) -> Message | None:
    """Serve until the director hangs up, or sends the job's "result", which is returned."""
    child = LocalWorker()
    with contextlib.closing(report(invitation, _hello(index))) as channel:
        try:
            while (request := channel.receive()).kind != "result":
                if request.kind == "renew":
                    child.close()
                    child = LocalWorker(**request.content())
                else:
                    channel.send(Message("taken"))
                    if request.kind == "mpi":
                        _run_here(request, channel)
                    else:
                        _pass_on(request, child, channel)
                del request  # it may hold gigabytes
        except (EOFError, OSError):
            return None
        finally:
            child.close()
    return request


def _hello(index: int) -> Hello:
    versions = {"Python": platform.python_version(), "ape": ape.__version__}
    try:
        return Hello(index, socket.gethostname(), versions | {"MPI": mpi_library.library_version()})
    except WorkerError as error:
        return Hello(index, socket.gethostname(), versions, str(error))


def _pass_on(request: Message, child: LocalWorker, channel: Channel) -> None:
    try:
        for reply in child.exchange(request, seconds_allowed(request)):
            channel.send(reply)
    except WorkerError as error:
        channel.send(Message.of("error", error))


def _run_here(request: Message, channel: Channel) -> None:
    for reply in replies(request):
        channel.send(reply)
        if reply.kind == "error":  # another rank may be waiting for this one, and would for ever
            print(f"{socket.gethostname()}: {reply.content()}", file=sys.stderr, flush=True)
            channel.close()
            os._exit(1)


def main(index: str) -> None:
    """The program that ape's launcher starts. `index` says which CPU machine this is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        invitation = msgspec.json.decode(os.environ.pop(INVITATION_VARIABLE), type=Invitation)
        attend(invitation, int(index))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)  # an ordinary exit would wait in MPI_Finalize for the other ranks
