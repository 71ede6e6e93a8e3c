import contextlib
import socket

import pytest
from msgspec.structs import replace

from ape.errors import WorkerError
from ape.workers.mpi.rendezvous import Hello, Listener, connect

HELLO = Hello(3, "host", {})


def test_only_holders_of_the_key_are_accepted():
    with Listener(other_hosts=False) as listener:
        with socket.create_connection(("127.0.0.1", listener.endpoint.port)) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with pytest.raises(WorkerError, match="can't connect"):
            connect(replace(listener.endpoint, key="wrong"), Hello(0, "stranger", {}))
        with contextlib.closing(connect(listener.endpoint, HELLO)):
            hello, channel = listener.next_rank(30)
            channel.close()
        assert hello == HELLO
        assert listener.next_rank(0) is None


@pytest.mark.parametrize("sent", [b"", b"\0\0\0"])
def test_silent_and_stalled_clients_keep_no_rank_waiting(sent):
    with Listener(other_hosts=False) as listener, contextlib.ExitStack() as clients:
        for _ in range(100):
            address = "127.0.0.1", listener.endpoint.port
            clients.enter_context(socket.create_connection(address)).sendall(sent)
        with contextlib.closing(connect(listener.endpoint, HELLO)):
            hello, channel = listener.next_rank(30)
            channel.close()
    assert hello == HELLO
