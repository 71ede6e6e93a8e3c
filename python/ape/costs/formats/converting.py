"""From parsed JSON to typed records, with errors that name the entry and its value."""

import reprlib
from collections.abc import Iterator
from itertools import cycle
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec

from ape.errors import InputError

T = TypeVar("T")


def convert(document: object, kind: type[T]) -> T:
    """`document` as a `kind`. A number may be in quotes, and 8.0 counts as a whole number."""
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        place, value, cause = _innermost_fault("", document, kind, str(error))
    shown = "" if isinstance(value, dict | list | None) else f" is {reprlib.repr(value)}"
    raise InputError(f"{place.removeprefix('.')}{shown}: {cause}" if place else cause)


def _innermost_fault(place: str, value: object, kind: Any, cause: str) -> tuple[str, object, str]:
    """The path, value and cause of a fault. msgspec's own paths leave out a mapping's keys."""
    for step, entry, entry_kind in _entries(value, kind):
        try:
            msgspec.convert(entry, entry_kind, strict=False)
        except msgspec.ValidationError as error:
            return _innermost_fault(place + step, entry, entry_kind, str(error))
    if get_origin(kind) is Literal:
        cause = f"Expected {' or '.join(map(repr, get_args(kind)))}"
    return place, value, cause


def _entries(value: object, kind: Any) -> Iterator[tuple[str, object, Any]]:
    """Each entry of `value`: the step of the path to it, the entry, and the type it should have."""
    origin = get_origin(kind)
    inner = [each for each in get_args(kind) if each not in (NoneType, ...)]
    if origin is Annotated or (origin in (Union, UnionType) and len(inner) == 1):
        yield from _entries(value, inner[0])
    elif origin in (list, tuple) and isinstance(value, list):
        for index, (entry, entry_kind) in enumerate(zip(value, cycle(inner))):
            yield f"[{index}]", entry, entry_kind
    elif origin is dict and isinstance(value, dict):
        yield from ((f"[{key!r}]", entry, inner[1]) for key, entry in value.items())
    elif hasattr(kind, "__struct_fields__") and isinstance(value, dict):
        for field in msgspec.structs.fields(kind):
            if field.encode_name in value:
                yield f".{field.encode_name}", value[field.encode_name], field.type
