"""Finding the keys in a file that its record has no field for.

A misspelt key is refused, since its field would silently take the default. Any other gets a
warning: it may be the user's own note, or a field that a later release added.
"""

import difflib
import reprlib
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from msgspec import inspect

from ape.costs.formats.converting import convert
from ape.errors import InputError, warn_unused

T = TypeVar("T")

_KEYS_NAMED = 10
_KEYS_CHECKED = 1000  # of one kind of object, since each is compared with every field
_MISSPELT = 0.8  # difflib's ratio: two letters of five may be swapped


def convert_checking_keys(document: object, kind: type[T], notes: Collection[str] = ()) -> T:
    """`document` as a `kind`. The top-level keys in `notes` are skipped with no warning."""
    if isinstance(document, dict):
        document = {key: value for key, value in document.items() if key not in notes}
    unknown = list(_unknown([document], inspect.type_info(kind), ""))
    record = convert(document, kind)
    for key in unknown[:_KEYS_NAMED]:
        warn_unused(key)
    return record


def _unknown(values: list[Any], kind: inspect.Type, place: str) -> Iterator[str]:
    """`values` are all the entries at `place`. Taking them together keeps large files quick."""
    match kind:
        case inspect.UnionType():
            for option in kind.types:
                yield from _unknown(values, option, place)
        case inspect.CollectionType():
            lists = (value for value in values if isinstance(value, list))
            yield from _unknown([*chain.from_iterable(lists)], kind.item_type, f"{place}[...]")
        case inspect.DictType():
            mappings = (value.values() for value in values if isinstance(value, dict))
            yield from _unknown([*chain.from_iterable(mappings)], kind.value_type, f"{place}[...]")
        case inspect.StructType():
            yield from _unknown_fields([v for v in values if isinstance(v, dict)], kind, place)


def _unknown_fields(
    objects: list[dict[str, Any]], kind: inspect.StructType, place: str
) -> Iterator[str]:
    fields = {field.encode_name: field.type for field in kind.fields}
    given = set[str]().union(*objects)
    where = f" in {place.removeprefix('.')}" if place else ""
    for key in islice(sorted(given - fields.keys()), _KEYS_CHECKED):
        entry = f"the key {reprlib.repr(key)}{where}"
        for field in difflib.get_close_matches(key[:200].strip().lower(), fields, 1, _MISSPELT):
            if any(key in each and field not in each for each in objects):
                raise InputError(f"{entry} is unknown; did you mean {field!r}?")
        yield entry
    for key, field_kind in fields.items():
        if key in given and _may_hold_records(field_kind):
            yield from _unknown([each.get(key) for each in objects], field_kind, f"{place}.{key}")


def _may_hold_records(kind: inspect.Type) -> bool:
    match kind:
        case inspect.CollectionType():
            return _may_hold_records(kind.item_type)
        case inspect.DictType():
            return _may_hold_records(kind.value_type)
        case inspect.UnionType():
            return any(map(_may_hold_records, kind.types))
    return isinstance(kind, inspect.StructType)
