"""How ranks find the process that directs them, and prove that they belong to its job.

Requests go over one TCP connection for each rank, not over the launcher's streams, which lose and
mix data, and not over MPI, where a rank that waits spins. Nothing is unpickled until both ends
have shown that they hold the job's key.
"""

import contextlib
import secrets
import select
import socket
from multiprocessing import AuthenticationError
from multiprocessing.connection import answer_challenge, deliver_challenge
from typing import Any, Self

import msgspec

from ape.errors import WorkerError
from ape.workers.hosts import own_addresses
from ape.workers.rpc.channel import Channel, Message

INVITATION_VARIABLE = "APE_INVITATION"  # not an argument, which other users could read

_CONNECT_SECONDS = 3
_HANDSHAKE_SECONDS = 10
_REFUSALS = (OSError, EOFError, AuthenticationError, AssertionError)
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}


class Invitation(msgspec.Struct, frozen=True):
    hostname: str
    addresses: list[str]
    port: int
    key: str


class Hello(msgspec.Struct, frozen=True):
    """A rank's first words. They are JSON, because pickles don't cross versions of Python."""

    index: int
    hostname: str
    versions: dict[str, str]  # of Python, ape and, if it loads, the MPI library
    trouble: str | None = None  # why MPI doesn't load


class Reception:
    """Listens for ranks: on the loopback interface alone, unless some are on other hosts."""

    def __init__(self, *, other_hosts: bool) -> None:
        self._listener = socket.create_server(("" if other_hosts else "127.0.0.1", 0), backlog=4096)
        self.invitation = Invitation(
            socket.gethostname(),
            own_addresses() if other_hosts else [],
            self._listener.getsockname()[1],
            secrets.token_hex(32),
        )

    def admit(self, seconds: float) -> tuple[Hello, Channel] | None:
        """The next rank to arrive within `seconds`. Strangers are turned away."""
        waiting = select.poll()
        waiting.register(self._listener, select.POLLIN)
        if not waiting.poll(seconds * 1000):
            return None
        channel: Any = _tuned(self._listener.accept()[0], _HANDSHAKE_SECONDS)
        try:
            deliver_challenge(channel, self.invitation.key.encode())
            answer_challenge(channel, self.invitation.key.encode())
            [hello] = channel.receive(_HANDSHAKE_SECONDS).frames
        except _REFUSALS:
            channel.close()
            return None
        return msgspec.json.decode(hello, type=Hello), channel

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()


def report(invitation: Invitation, hello: Hello) -> Channel:
    """The rank's side: connect by the first address that works, and say hello."""
    here = ["127.0.0.1"] if invitation.hostname == socket.gethostname() else []
    for address in (*here, *invitation.addresses):
        with contextlib.suppress(*_REFUSALS), contextlib.ExitStack() as unless_admitted:
            connection = socket.create_connection((address, invitation.port), _CONNECT_SECONDS)
            unless_admitted.callback(connection.close)
            channel: Any = _tuned(connection, 6 * _HANDSHAKE_SECONDS)  # others may be in the queue
            answer_challenge(channel, invitation.key.encode())
            deliver_challenge(channel, invitation.key.encode())
            channel.send(Message("hello", [msgspec.json.encode(hello)]))
            unless_admitted.pop_all()
            return channel  # type: ignore[no-any-return]
    raise WorkerError(
        f"{hello.hostname} can't connect to port {invitation.port} of {invitation.hostname} "
        f"({', '.join(invitation.addresses) or 'no network address'}); is a firewall in the way?"
    )


def _tuned(connection: socket.socket, seconds: float) -> Channel:
    """Replies leave at once, and a host that drops off the network is noticed in 20 s."""
    connection.settimeout(seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return Channel(connection)
