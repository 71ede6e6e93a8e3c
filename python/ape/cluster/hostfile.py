"""MPI hostfiles: `node1:4` as MPICH writes them, or `node1 slots=4` as Open MPI does."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ape.cluster.fields import tidy
from ape.cluster.machines import check_address
from ape.errors import InputError, unknown, warn_unused
from ape.limits import MAX_MACHINES

_SLOTS = ("slots", "cpu", "count")
# The setting that each key gives. A hyphen in a key stands for an underscore.
_SETTINGS = {
    **dict.fromkeys(_SLOTS, "slots"),
    **{key: "max_slots" for name in _SLOTS for key in (f"max_{name}", f"{name}_max")},
    **dict.fromkeys(("user", "username", "user_name"), "user"),
    "port": "port",
}
_UNUSED = ("binding", "ifhn", "boards", "sockets", "sockets_per_board", "cores", "cores_per_socket")
_COMMENT = re.compile(r"(#|//).*|/\*(?s:.*?)(\*/|\Z)")
_RANKFILE_LINE = re.compile(r"^rank \d+=(\S+).*")


class _HostLine(NamedTuple):
    address: str
    slots: int | None
    excluded: bool  # by Open MPI's `^host`


def parse(text: str) -> dict[str, dict[str, Any]]:
    """A machine for each host that may run a process. Its slots, summed, are its threads."""
    hosts: dict[str, list[_HostLine]] = defaultdict(list)
    for number, line in _lines(text):
        try:
            entry = _read_entry(line)
            user, _, host = entry.address.rpartition("@")
            earlier = hosts[tidy(host)]
            if earlier and not entry.excluded and earlier[0].address.rpartition("@")[0] != user:
                raise InputError(f"{host!r} has another user further up")
            if len(hosts) > MAX_MACHINES:
                raise InputError(f"ape's limit is {MAX_MACHINES:,} machines")
            earlier.append(entry)
        except InputError as error:
            raise InputError(f"line {number}: {error}") from None
    machines = {}
    for entries in hosts.values():
        slots, address = [entry.slots for entry in entries], entries[0].address
        threads = None if slots == [None] else sum(1 if n is None else n for n in slots)
        if threads != 0 and not any(entry.excluded for entry in entries):
            machines[address.rpartition("@")[2]] = {"address": address, "threads": threads}
    if not machines:
        raise InputError("it lists no host that has a slot and isn't excluded")
    return machines


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line that has an entry, with its number, and without comments or spare spaces."""
    uncommented = _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), text)
    for number, line in enumerate(uncommented.split("\n"), 1):
        if words := line.split():
            yield number, re.sub(" ?([=:]) ?", r"\1", " ".join(words))


def _read_entry(line: str) -> _HostLine:
    first, *words = _RANKFILE_LINE.sub(r"\1 slots=1", line).split()
    if first.startswith("+"):
        raise InputError(f"{first!r} is a position in a job's allocation; give the host's name")
    if first.count(":") > 1:
        raise InputError(f"{first!r} is not `host` or `host:slots`; for IPv6, give the host's name")
    address, colon, count = first.removeprefix("^").partition(":")
    check_address(address, "the host")
    what = f"host {address!r}"
    settings = _read_settings([f"slots={count}", *words] if colon else words, what)
    if "port" in settings:
        raise InputError(f"{what}: ape can't pass `port` to ssh; set `Port` in ~/.ssh/config")
    if "user" in settings:
        check_address(address := f"{settings['user']}@{address}", what)
    # MPICH takes no count of 0. To Open MPI, 0 slots leave a host idle, and a limit of 0 is none.
    slots = _count(settings, "slots", what, least=1 if colon else 0)
    limit = _count(settings, "max_slots", what, least=0) or None
    if slots and limit and limit < slots:
        warn_unused(f"the limit of {limit} slots on {what}, which is given {slots}")
    return _HostLine(address, limit if slots is None else slots, first.startswith("^"))


def _read_settings(words: list[str], what: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for word in words:
        typed, equals, value = word.partition("=")
        key = tidy(typed).replace("-", "_")
        if not equals:
            raise InputError(f"{what}: {word!r} is not key=value; put each host on its own line")
        if key in _UNUSED:
            warn_unused(f"`{key}` in a hostfile: it starts one unbound worker on each host")
        elif key not in _SETTINGS:
            raise InputError(f"{what}: {unknown('key', typed, _SETTINGS)}")
        elif _SETTINGS[key] in settings:
            raise InputError(f"{what} has its {_SETTINGS[key]} twice")
        else:
            settings[_SETTINGS[key]] = value
    return settings


def _count(settings: dict[str, str], key: str, what: str, least: int) -> int | None:
    if (typed := settings.get(key)) is None:
        return None
    if not re.fullmatch("[0-9]{1,11}", typed) or int(typed) < least:
        raise InputError(f"{what}: {key} must be a whole number, {least} or more, not {typed!r}")
    return int(typed)
