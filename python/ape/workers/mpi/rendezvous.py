"""How ranks connect to the process that controls them, and prove that they belong to its job.

Requests go over one TCP connection for each rank, not over the launcher's streams, which lose and
mix data, and not over MPI, where a rank that waits spins. Nothing is unpickled until both ends
have shown that they hold the job's key.
"""

import contextlib
import fcntl
import queue
import secrets
import socket
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import answer_challenge, deliver_challenge
from pathlib import Path
from typing import Any, Self

import msgspec

from ape.errors import WorkerError
from ape.workers.hosts import own_addresses
from ape.workers.rpc.channel import Channel, Message

ENDPOINT_VARIABLE = "APE_ENDPOINT"  # not an argument, which other users could read

_CONNECT_SECONDS = 3
_HANDSHAKE_SECONDS = 10
_RETRY_SECONDS = 0.1
_REFUSALS = (OSError, EOFError, AuthenticationError, AssertionError)
_KEEPALIVE = {socket.TCP_KEEPIDLE: 5, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 5}


class Endpoint(msgspec.Struct, frozen=True):
    """Where the controller listens, and the job's key."""

    hostname: str
    addresses: list[str]
    port: int
    key: str


class Hello(msgspec.Struct, frozen=True):
    """A rank's first message. It is JSON, because pickles don't cross versions of Python."""

    index: int
    hostname: str
    versions: dict[str, str]  # of Python, ape and, if it loads, the MPI library
    mpi_error: str | None = None  # why MPI doesn't load


class Listener:
    """Accepts ranks: on the loopback interface alone, unless some are on other hosts.

    Each handshake has a thread of its own, so that a silent client, such as a port scanner, delays
    no rank.
    """

    def __init__(self, *, other_hosts: bool) -> None:
        self._socket = socket.create_server(("" if other_hosts else "127.0.0.1", 0), backlog=4096)
        self.endpoint = Endpoint(
            socket.gethostname(),
            own_addresses() if other_hosts else [],
            self._socket.getsockname()[1],
            secrets.token_hex(32),
        )
        self._ranks: queue.SimpleQueue[tuple[Hello, Channel]] = queue.SimpleQueue()
        self._closed = False
        self._acceptor = threading.Thread(target=self._accept_all, daemon=True)

    def next_rank(self, seconds: float) -> tuple[Hello, Channel] | None:
        """The next rank that proves its key, if one does within `seconds`."""
        try:
            return self._ranks.get(timeout=seconds)
        except queue.Empty:
            return None

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        with self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes the acceptor
            self._acceptor.join()

    def _accept_all(self) -> None:
        while not self._closed:
            try:
                connection = self._socket.accept()[0]
                threading.Thread(target=self._handshake, args=[connection], daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, until some time out
                time.sleep(0 if self._closed else _RETRY_SECONDS)

    def _handshake(self, connection: socket.socket) -> None:
        try:
            channel: Any = _channel_over(connection, _HANDSHAKE_SECONDS)
            deliver_challenge(channel, self.endpoint.key.encode())
            answer_challenge(channel, self.endpoint.key.encode())
            [hello] = channel.receive(_HANDSHAKE_SECONDS).frames
        except _REFUSALS:
            connection.close()
        else:
            self._ranks.put((msgspec.json.decode(hello, type=Hello), channel))


def connect(endpoint: Endpoint, hello: Hello) -> Channel:
    """The rank's side: connect by the first address that works, and send `hello`."""
    here = ["127.0.0.1"] if endpoint.hostname == socket.gethostname() else []
    for address in (*here, *endpoint.addresses):
        with contextlib.suppress(*_REFUSALS), contextlib.ExitStack() as unless_accepted:
            with socket.create_connection((address, endpoint.port), _CONNECT_SECONDS) as opened:
                connection = _with_highest_descriptor(opened)
            unless_accepted.callback(connection.close)
            channel: Any = _channel_over(connection, 6 * _HANDSHAKE_SECONDS)  # it may be queued
            answer_challenge(channel, endpoint.key.encode())
            deliver_challenge(channel, endpoint.key.encode())
            channel.send(Message("hello", [msgspec.json.encode(hello)]))
            unless_accepted.pop_all()
            return channel  # type: ignore[no-any-return]
    raise WorkerError(
        f"{hello.hostname} can't connect to port {endpoint.port} of {endpoint.hostname} "
        f"({', '.join(endpoint.addresses) or 'no network address'}); is a firewall in the way?"
    )


def _with_highest_descriptor(connection: socket.socket) -> socket.socket:
    """A duplicate that closes before the launcher's own connection does, if this process dies.

    Linux releases a dead process's descriptors from the highest down. The launcher kills the other
    ranks as soon as it notices, and the controller blames the first connection to close.
    """
    highest = max(int(each.name) for each in Path("/proc/self/fd").iterdir())
    return socket.socket(fileno=fcntl.fcntl(connection, fcntl.F_DUPFD_CLOEXEC, highest))


def _channel_over(connection: socket.socket, seconds: float) -> Channel:
    """A channel whose replies leave at once, and that notices in 20 s if the peer's host goes."""
    connection.settimeout(seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return Channel(connection)
