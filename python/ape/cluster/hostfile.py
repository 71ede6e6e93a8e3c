"""MPI hostfiles: `node1:4` as MPICH writes them, or `node1 slots=4` as Open MPI does."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ape.cluster.fields import ClusterError, table, tidy
from ape.cluster.machines import check_address
from ape.errors import InputError, shortened
from ape.files import PathLike
from ape.limits import MAX_MACHINES

_SLOTS = ("slots", "cpu", "count")
_USER = ("user", "username")
_PLACEMENT = ("max_slots", "max-slots", "binding")  # ape starts one unbound worker on each host


def parse(lines: Iterable[str], path: PathLike) -> dict[str, dict[str, Any]]:
    """One machine for each host. Its slots, summed over its lines, are its threads."""
    machines: dict[str, dict[str, Any]] = {}
    slots: dict[str, list[int | None]] = defaultdict(list)
    spellings: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        if entry := line.partition("#")[0].strip():
            try:
                address, count = _read_entry(entry)
            except ClusterError as error:
                raise InputError(f"{path}, line {number}: {shortened(error)}") from None
            host = address.rpartition("@")[2]
            host = spellings.setdefault(tidy(host), host)
            first = machines.setdefault(host, {"address": address})["address"]
            if first.rpartition("@")[0] != address.rpartition("@")[0]:
                raise InputError(f"{path}, line {number}: {host!r} has another user further up")
            if len(machines) > MAX_MACHINES:
                raise InputError(f"{path}, line {number}: ape's limit is {MAX_MACHINES:,} machines")
            slots[host].append(count)
    if not machines:
        raise InputError(f"{path} lists no hosts")
    for host, counts in slots.items():
        if counts != [None]:
            machines[host]["threads"] = sum(count or 1 for count in counts)
    return machines


def _read_entry(entry: str) -> tuple[str, int | None]:
    first, *words = re.sub(" ?([=:]) ?", r"\1", " ".join(entry.split())).split()
    address, colon, count = first.partition(":")
    check_address(address, "the host")
    what = f"host {address!r}"
    counts = [count] if colon else []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise ClusterError(f"{what}: {word!r} is not key=value; put each host on its own line")
        [key] = table({key: value}, (*_SLOTS, *_USER, *_PLACEMENT), what, ())
        if key in _SLOTS:
            counts.append(value)
        elif key in _USER:
            address = f"{value}@{address}"
            check_address(address, what)
    if len(counts) > 1:
        raise ClusterError(f"{what} has its slots twice")
    if counts and not re.fullmatch(r"0{0,5}[1-9][0-9]{0,5}", counts[0]):
        raise ClusterError(f"{what}: slots must be a whole number, 1 or more, not {counts[0]!r}")
    return address, int(counts[0]) if counts else None
