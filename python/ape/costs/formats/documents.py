"""What ape's JSON files share: a format, a version, and errors that name the file."""

import contextlib
import json
import reprlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from ape.costs.formats import json_text
from ape.costs.formats.converting import convert
from ape.errors import InputError, shortened
from ape.files import PathLike

T = TypeVar("T")

_NOUNS = {"ape-profile": "profile", "ape-plan": "plan", "ape-run": "run"}


def encode(record: object) -> bytes:
    try:
        data = msgspec.json.encode(record)
    except UnicodeEncodeError:  # a name from a file system that is not in UTF-8
        data = json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")
    return msgspec.json.format(data, indent=1) + b"\n"


def decode(
    text: str,
    path: PathLike,
    kind: type[T],
    format: str,
    newest_version: int,
    check: Callable[[T], None],
) -> T:
    """The record in a file that ape saved. `check` raises `InputError` if its parts disagree."""
    with reading(path, _NOUNS[format]):
        document = json_text.parse(text)
        check_header(document, format, newest_version)
        try:
            record = msgspec.convert(document, kind)
        except msgspec.ValidationError:
            # Other programs quote numbers when they save. This way "inf" is still refused.
            record = convert(document, kind)
            record = convert(msgspec.json.decode(encode(record)), kind, strict=True)
        check(record)
    return record


@contextlib.contextmanager
def reading(path: PathLike, noun: str) -> Iterator[None]:
    """Around parsing and checking a file that should hold a `noun`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} can't be read as a {noun}: {shortened(error)}") from None


def noun_of(document: object) -> str | None:
    """What parsed JSON says that it is, if ape saved it."""
    return _NOUNS.get(str(document.get("format"))) if isinstance(document, dict) else None


def check_header(document: object, format: str, newest_version: int) -> None:
    if not isinstance(document, dict) or document.get("format") != format:
        other = noun_of(document)
        raise InputError(f"it is a {other}" if other else f'it lacks "format": "{format}"')
    given = document.get("version")
    try:
        version = msgspec.convert(given, int, strict=False)
    except msgspec.ValidationError:
        version = 0
    if version < 1:
        raise InputError(
            f"its format version, {reprlib.repr(given)}, is not a positive whole number"
        )
    if version > newest_version:
        raise InputError(
            f"a newer ape wrote it in format version {version}, "
            f"and this one reads up to version {newest_version}; upgrade ape"
        )
