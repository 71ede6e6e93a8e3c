"""Cluster files: TOML, or a hostfile in its place."""

import functools
import os
import re
import tomllib
from bisect import bisect_left
from pathlib import Path
from typing import Any

from ape.cluster import hostfile
from ape.cluster.fields import ClusterError, Place, table, tidy
from ape.errors import InputError, shortened
from ape.files import PathLike
from ape.limits import MAX_NESTING

_KEYS = ("machines", "groups", "links", "mpi")
_TABLE_OR_ASSIGNMENT = re.compile(r"""\s*(\[|[\w."'-]+\s*=)""")
_STATEMENT = re.compile(r"\s*+(\[[^,#]*+(#|$)|[^\[#=]++=)")
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(\.[ \t]*+([\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"
_ENDS_TRIED = 8


def parse(text: str, path: PathLike) -> dict[str, Any]:
    """The file's top-level entries. `machines` is always among them."""
    lines = _lines(text)
    if Path(path).suffix.lower() != ".toml" and not any(map(_TABLE_OR_ASSIGNMENT.match, lines)):
        return {"machines": hostfile.parse(lines, path)}
    if any(map(_DEEP_KEY.search, lines)):
        raise ClusterError(_TOO_DEEP)
    try:
        document = tomllib.loads("\n".join(lines))
    except RecursionError:
        raise ClusterError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {shortened(error)}") from None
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
    if not place:
        return ""
    lines = _lines(text)
    ends = [*(index for index, line in enumerate(lines) if _STATEMENT.match(line)), len(lines)]

    @functools.cache
    def depth_to(first: int) -> int:
        for end in ends[first : first + _ENDS_TRIED]:  # a line in a list may look like a statement
            try:
                return _depth(tomllib.loads("\n".join(lines[:end])), place)
            except tomllib.TOMLDecodeError:
                continue
        return 0

    def depth(count: int) -> int:
        return depth_to(bisect_left(ends, count))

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
            if tidy(name) == key and isinstance(value, str) and re.match("[^\0]*/", value):
                fields[name] = str(folder / os.path.expanduser(value.strip()))  # noqa: PTH111
