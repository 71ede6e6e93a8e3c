"""Reading a cluster's tables as people write them, and saying where one is wrong."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec

from ape.errors import InputError, unknown

S = TypeVar("S", bound=msgspec.Struct)

Place = tuple[str | int, ...]  # the keys that lead to an entry of a cluster file


class ClusterError(InputError):
    """A fault at `place`, which `Cluster.load` turns into a line number."""

    def __init__(self, message: str, place: Place = ()) -> None:
        super().__init__(message)
        self.place = place


def tidy(text: str) -> str:
    """
    >>> tidy(" GPU ")
    'gpu'
    """
    return text.strip().lower()


def table(given: object, keys: Collection[str], what: str, place: Place) -> dict[str, Any]:
    """`given` with its keys in lower case and its text stripped. It may have only `keys`."""
    if not isinstance(given, Mapping):
        raise ClusterError(f"{what} must be a table of keys and values, not {given!r}", place)
    fields: dict[str, Any] = {}
    for key, value in given.items():
        name = tidy(str(key))
        if name not in keys:
            stray = name in ("groups", "links")  # TOML gives a key to the last table above it
            hint = f"move `{name}` above every [table]" if stray else unknown("key", name, keys)
            raise ClusterError(f"{what}: {hint}", (*place, key))
        if name in fields:
            raise ClusterError(f"{what} has `{name}` twice", (*place, key))
        fields[name] = value.strip() if isinstance(value, str) else value
    return fields


def record(kind: type[S], given: object, what: str, place: Place) -> S:
    """The record that a table describes. A number may be in quotes."""
    if isinstance(given, kind):
        given = msgspec.to_builtins(given)
    fields = table(given, kind.__struct_fields__, what, place)
    if isinstance(fields.get("type"), str):
        fields["type"] = tidy(fields["type"])
    for key, value in fields.items():
        if any("\0" in word for word in _words(value)):
            raise ClusterError(f"{what}: `{key}` can't have a NUL character", (*place, key))
        try:
            msgspec.convert({key: value}, kind, strict=False)
        except msgspec.ValidationError as error:
            cause = 'Use "cpu" or "gpu"' if key == "type" else str(error).partition(" - at ")[0]
            raise ClusterError(
                f"{what}: `{key}` can't be {value!r}. {cause}", (*place, key)
            ) from None
    return msgspec.convert(fields, kind, strict=False)


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, str)]
