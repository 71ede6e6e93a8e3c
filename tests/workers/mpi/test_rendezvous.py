import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from ape.errors import WorkerError
from ape.workers.mpi.rendezvous import Hello, Reception, report

HELLO = Hello(3, "host", {})


def test_only_holders_of_the_key_are_admitted():
    with Reception(other_hosts=False) as reception, ThreadPoolExecutor() as pool:
        with socket.create_connection(("127.0.0.1", reception.invitation.port)) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert reception.admit(30) is None
        refused = pool.submit(report, replace(reception.invitation, key="wrong"), HELLO)
        assert reception.admit(30) is None
        with pytest.raises(WorkerError, match="can't connect"):
            refused.result()
        admitted = pool.submit(report, reception.invitation, HELLO)
        hello, channel = reception.admit(30)
        assert hello == HELLO
        channel.close()
        admitted.result().close()
