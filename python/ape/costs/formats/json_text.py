"""Parsing JSON. `NaN` and `Infinity` pass, for the types of a record's fields to judge."""

import json
import reprlib
from typing import Any

import msgspec

from ape.errors import InputError


def parse(text: str) -> Any:
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
        if "\\" in text:  # an escape can spell text that can't be printed or saved
            msgspec.json.encode(document)
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}, column {error.colno}: {_cause(error)}") from None
    except UnicodeEncodeError as error:
        raise InputError(f"{reprlib.repr(error.object)} has half of a surrogate pair") from None
    except RecursionError:
        raise InputError("it is nested too deeply") from None
    except ValueError as error:  # a repeated key, or more digits than Python converts
        raise InputError(str(error)) from None
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        entries = {}
        for key, value in pairs:
            if key in entries:
                both = f"{reprlib.repr(entries[key])} and as {reprlib.repr(value)}"
                raise InputError(f"{key!r} is listed twice, as {both}")
            entries[key] = value
    return entries


def _cause(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos :].rstrip()
    if not error.doc.strip():
        return "it is empty"
    if not rest or error.msg.startswith("Unterminated string"):
        return "the file is truncated"
    if rest.startswith(("//", "/*", "#")):
        return "JSON can't have comments"
    if rest[0] in "]}" and error.doc[: error.pos].rstrip().endswith(","):
        return f"JSON can't have a comma before {rest[0]!r}"
    return f"{rest[:20].splitlines()[0]!r} is not valid JSON. {error.msg.removesuffix(' at')}"
