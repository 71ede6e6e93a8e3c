"""From parsed JSON to typed records, with errors that name the entry and its value."""

import re
import reprlib
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from ape.errors import InputError

T = TypeVar("T")

_STEP = re.compile(r"\.(\w+)|\[(\d+)\]|\[\.\.\.\]")


def convert(document: object, kind: type[T], *, strict: bool = False) -> T:
    """Unless `strict`, a number may be in quotes, and a whole one may have a point."""
    try:
        return msgspec.convert(document, kind, strict=strict)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).rpartition(" - at `$")
        if not cause:
            raise InputError(str(error)) from None
        place, value = _follow(path, document, kind, strict)
        shown = "" if isinstance(value, dict | list | None) else f" is {reprlib.repr(value)}"
        raise InputError(f"{place}{shown}: {cause}") from None


def _follow(path: str, value: Any, kind: Any, strict: bool) -> tuple[str, object]:
    """msgspec's paths have `[...]` for every key of a mapping, so the keys are found again."""
    place = ""
    for field, index in _STEP.findall(path):
        if get_origin(kind) is UnionType:
            kind = get_args(kind)[0]
        inner = get_args(kind)
        if field:
            kind, value = get_type_hints(kind, include_extras=True)[field], value[field]
            place += f".{field}"
        elif index:
            kind = inner[0] if inner[-1] is ... or len(inner) == 1 else inner[int(index)]
            place, value = f"{place}[{index}]", value[int(index)]
        else:
            kind = inner[1]
            key = next(key for key, entry in value.items() if not _fits(entry, kind, strict))
            place, value = f"{place}[{key!r}]", value[key]
    return place.removeprefix("."), value


def _fits(value: object, kind: Any, strict: bool) -> bool:
    try:
        msgspec.convert(value, kind, strict=strict)
    except msgspec.ValidationError:
        return False
    return True
