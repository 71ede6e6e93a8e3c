"""Cluster files: TOML, or a hostfile in its place."""

import os
import re
import tomllib
from bisect import bisect_left
from pathlib import Path
from typing import Any

from ape.cluster import hostfile
from ape.cluster.fields import ClusterError, Place, table, tidy
from ape.errors import InputError
from ape.files import PathLike

_KEYS = ("machines", "groups", "links", "mpi")
_TABLE_OR_ASSIGNMENT = re.compile(r"""^\s*(\[|[\w."'-]+\s*=)""", re.MULTILINE)


def parse(text: str, path: PathLike) -> dict[str, Any]:
    """The file's top-level entries. `machines` is always among them."""
    if Path(path).suffix.lower() != ".toml" and not _TABLE_OR_ASSIGNMENT.search(text):
        return {"machines": hostfile.parse(_lines(text), path)}
    try:
        document = tomllib.loads("\n".join(_lines(text)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    entries = table(document, _KEYS, "the cluster", ())
    if not entries.get("machines"):
        raise ClusterError("it lists no machines; add a table such as [machines.localhost]")
    folder = Path(path).absolute().parent
    _anchor(entries.get("mpi"), "launcher", folder)
    if isinstance(entries["machines"], dict):
        for fields in entries["machines"].values():
            _anchor(fields, "python", folder)
    return entries


def locate(text: str, place: Place) -> str:
    """The words `, line N` for the statement that sets `place`, or as much of it as there is.

    tomllib keeps no positions, so this finds the shortest part of the file that has the entry.
    """
    lines = _lines(text)

    def depth(count: int) -> int:
        for end in range(count, len(lines) + 1):  # on to the end of a statement of several lines
            try:
                return _depth(tomllib.loads("\n".join(lines[:end])), place)
            except tomllib.TOMLDecodeError:
                continue
        return 0

    deepest = depth(len(lines))
    return f", line {bisect_left(range(len(lines) + 1), deepest, key=depth)}" if deepest else ""


def _depth(entry: Any, place: Place) -> int:
    """How many of the keys in `place` can be followed."""
    for depth, key in enumerate(place):
        if isinstance(entry, dict):
            found = [entry[key]] if key in entry else []
            found += [value for name, value in entry.items() if depth != 1 and tidy(name) == key]
            found += [value for name, value in entry.items() if name.strip() == key]
        else:
            found = entry[key : key + 1] if isinstance(entry, list) and isinstance(key, int) else []
        if not found:
            return depth
        entry = found[0]
    return len(place)


def _lines(text: str) -> list[str]:
    """Text pasted from a web page has no-break spaces, and old Macs end lines with a bare CR."""
    return re.split(r"\r\n|\r|\n", text.replace("\xa0", " "))


def _anchor(fields: object, key: str, folder: Path) -> None:
    """A relative path starts at the file, so that it means the same from any working folder."""
    if isinstance(fields, dict):
        for name, value in fields.items():
            if tidy(name) == key and isinstance(value, str) and "/" in value:
                fields[name] = str(folder / os.path.expanduser(value.strip()))  # noqa: PTH111
