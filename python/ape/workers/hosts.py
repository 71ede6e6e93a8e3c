"""The names and addresses of this host. No name server is asked."""

import socket

import psutil

ANY_HOST_ITSELF = frozenset({"local", "localhost", "127.0.0.1"})


def own_addresses() -> list[str]:
    """The IPv4 addresses that other hosts may be able to reach."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    return [
        entry.address
        for interface, entries in psutil.net_if_addrs().items()
        for entry in entries
        if interface in up and entry.family == socket.AF_INET
        if not entry.address.startswith("127.")
    ]


def own_names() -> list[str]:
    hostname = socket.gethostname().lower()
    return [hostname, hostname.partition(".")[0], *own_addresses()]


def is_this_host(address: str) -> bool:
    return address.lower() in {*ANY_HOST_ITSELF, *own_names()}
