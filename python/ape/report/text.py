"""Putting users' text on a terminal as text: never as markup, never as control codes."""

import re
from collections.abc import Sequence

from rich.text import Text

# Control codes but the newline, what reorders or breaks a line, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\t\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""`text` with its control codes written as escapes.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def plain(text: str, style: str = "") -> Text:
    """`text` as one literal line, so that a name can't pass for a line of ape's own."""
    return Text(printable(text).replace("\n", r"\n"), style=style)


def first_few(names: Sequence[str], shown: int = 4) -> str:
    """
    >>> first_few(["a", "b", "c"]), first_few(["a", "b", "c"], 1)
    ('a, b, c', 'a and 2 more')
    """
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def format_age(seconds: float) -> str:
    """
    >>> format_age(5.2), format_age(200), format_age(3 * 86400)
    ('5 s old', '3 min old', '3 days old')
    """
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit} old"
    return f"{seconds:.0f} s old"
