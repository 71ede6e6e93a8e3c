"""Cluster files: TOML, or a hostfile in its place."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ape.cluster import hostfile
from ape.cluster.fields import table, tidy
from ape.errors import InputError
from ape.files import PathLike
from ape.limits import MAX_NESTING

_KEYS = ("machines", "groups", "links", "mpi")
# tomllib's time and memory grow with the square of a dotted key's length.
_DEEP_KEY = re.compile(rf"""(\.[ \t]*+([\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING}}}""")
_TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


def parse(text: str, path: PathLike) -> dict[str, Any]:
    """The file's top-level entries, which include `machines`. What isn't TOML is a hostfile."""
    # Text pasted from a web page has no-break spaces, and TOML allows no bare carriage return.
    text = re.sub("\r\n?", "\n", text.replace("\xa0", " "))
    if _DEEP_KEY.search(text):
        raise InputError(_TOO_DEEP)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as toml_error:
        if Path(path).suffix.lower() == ".toml":
            raise InputError(f"it is not valid TOML: {toml_error}") from None
        try:
            return {"machines": hostfile.parse(text)}
        except InputError as error:
            raise InputError(
                f"as a hostfile, {error}\nnot valid TOML either: {toml_error}"
            ) from None
    entries = table(document, _KEYS, "the cluster")
    if not entries.get("machines"):
        raise InputError("it lists no machines; add [machines.localhost], or in a hostfile a host")
    folder = Path(path).absolute().parent
    _make_absolute(entries.get("mpi"), "launcher", folder)
    if isinstance(entries["machines"], dict):
        for fields in entries["machines"].values():
            _make_absolute(fields, "python", folder)
    return entries


def _make_absolute(fields: object, key: str, folder: Path) -> None:
    """Resolve the path under `key` against the cluster file's folder, not the working one."""
    if isinstance(fields, dict):
        for name, value in fields.items():
            if tidy(name) == key and isinstance(value, str) and re.match("[^\0]*/", value):
                fields[name] = str(folder / os.path.expanduser(value.strip()))  # noqa: PTH111
