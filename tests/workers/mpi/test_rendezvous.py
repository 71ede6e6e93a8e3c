import contextlib
import select
import socket
import subprocess
import sys

import msgspec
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


def test_the_controller_learns_of_a_ranks_death_before_the_launcher_does():
    program = (
        "import sys, msgspec; from ape.workers.mpi.rendezvous import *; "
        "kept = connect(msgspec.json.decode(sys.argv[1], type=Endpoint), Hello(0, '', {})); input()"
    )
    launcher, inherited = socket.socketpair()
    with Listener(other_hosts=False) as listener, launcher, select.epoll() as hang_ups:
        command = [sys.executable, "-c", program, msgspec.json.encode(listener.endpoint)]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[inherited.fileno()]
        ) as rank:
            inherited.close()
            _, channel = listener.next_rank(60)
            for each in (launcher, channel.socket):
                hang_ups.register(each, select.EPOLLRDHUP)
            rank.kill()
        order = [descriptor for descriptor, _ in hang_ups.poll(0)]
        assert order == [channel.socket.fileno(), launcher.fileno()]
        channel.close()
