"""Putting users' text on a terminal as text: never as markup, never as control codes."""

import unicodedata

from rich.text import Text


def printable(text: str) -> str:
    r"""
    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return "".join(
        ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cs") else c for c in text
    )


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)
