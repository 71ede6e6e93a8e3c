"""Parsing JSON so that nothing in it is silently lost, and each fault has a line.

msgspec is quick, but it keeps the last of two equal keys and gives only byte offsets. So it reads
the files that are plainly sound, and the rest are gone through token by token.
"""

import contextlib
import json
import math
import re
import reprlib
from itertools import accumulate
from typing import Any

import msgspec

from ape.errors import InputError
from ape.limits import MAX_NESTING

_MAX_DIGITS = 100
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]|-?[\dNI][\w.+-]*')


def parse(text: str, *, infinite: bool = False) -> Any:
    """With `infinite`, the `Infinity` that Python's `json` writes is a number."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        document = msgspec.json.decode(text)
        if _plainly_sound(text, msgspec.json.encode(document)):
            return document
    if _depth(text.encode()) > MAX_NESTING:
        raise InputError(f"it is nested more than {MAX_NESTING} levels deep")
    _check_syntax(text)
    _check_tokens(text, infinite)
    return json.loads(text)


def _plainly_sound(text: str, rewritten: bytes) -> bool:
    """A key that was dropped took its colon with it, and only an escape could make up for that."""
    return (
        rewritten.count(b":") == text.count(":")
        and not ("\\" in text and "\\u003" in text)
        and b"0" * _MAX_DIGITS not in rewritten.translate(_DIGITS_AS_ZEROS)
        and _depth(rewritten) <= MAX_NESTING
    )


def _depth(data: bytes) -> int:
    r"""
    >>> _depth(rb'{"[[\"[": ["\\", {}], "": []}')
    3
    """
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_DEPTH_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0)


def _check_syntax(text: str) -> None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        rest = text[error.pos :].rstrip()
        if not text.strip():
            cause = "it is empty"
        elif not rest or error.msg.startswith("Unterminated string"):
            cause = "the file is truncated"
        elif rest.startswith(("//", "/*", "#")):
            cause = "JSON can't have comments"
        elif re.search(r",\s*[\]}]$", text[max(error.pos - 200, 0) : error.pos + 1]):
            cause = f"JSON can't have a comma before {rest[0]!r}"
        else:
            expected = error.msg.removesuffix(" at")
            cause = f"{rest[:20].splitlines()[0]!r} is not valid JSON. {expected}"
        raise _fault(text, error.pos, cause) from None


def _check_tokens(text: str, infinite: bool) -> None:
    open_objects: list[set[str]] = []
    for match in _TOKEN.finditer(text):
        token, string, is_key = match[0], match[1], match[2]
        cause = None
        if token == "{":
            open_objects.append(set())
        elif token == "}":
            open_objects.pop()
        elif string is None:
            if len(token) >= _MAX_DIGITS:
                cause = f"a number has {len(token)} digits"
            elif math.isnan(number := float(token)) or (math.isinf(number) and not infinite):
                cause = f"{token} is not a finite number"
        else:
            name = json.loads(string) if "\\" in string else string[1:-1]
            if re.search("[\ud800-\udfff]", name):
                cause = f"{reprlib.repr(name)} has half of a surrogate pair"
            elif is_key and name in open_objects[-1]:
                cause = f"{name!r} is listed twice"
            elif is_key:
                open_objects[-1].add(name)
        if cause:
            raise _fault(text, match.start(), cause)


def _fault(text: str, position: int, cause: str) -> InputError:
    lines = text[:position].replace("\r\n", "\n").replace("\r", "\n")
    line, column = lines.count("\n") + 1, len(lines) - lines.rfind("\n")
    return InputError(f"line {line}, column {column}: {cause}")
