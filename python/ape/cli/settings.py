"""The option `--set`, which gives a graph file or a sweep its settings."""

import re
from typing import Annotated

import typer

from ape.errors import InputError

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting of the graph, as in batch=8."),
]
GridOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUES", help="A setting's values, as in batch=1,4,16."),
]


def given_grid(pairs: list[str] | None) -> dict[str, list[str]]:
    """Each setting's values, which commas separate, by name."""
    grid = {}
    for name, text in given_settings(pairs).items():
        grid[name] = [value.strip() for value in text.split(",")]
        if not all(grid[name]):
            raise InputError(f"--set {name}={text} has an empty value; write it as in batch=1,4,16")
        if re.search(r"\d,0\d\d(,|$)", text):
            raise InputError(
                f"--set {name}={text} is ambiguous: commas separate values; write 1,024 as 1024"
            )
    return grid


def given_settings(pairs: list[str] | None) -> dict[str, str]:
    """Each setting's text, by name."""
    found: dict[str, str] = {}
    for pair in pairs or ():
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise InputError(f"--set takes NAME=VALUE, as in batch=8, not {pair!r}")
        if name in found:
            raise InputError(f"--set gives {name} twice, as {found[name]!r} and as {text!r}")
        found[name] = text
    return found
