"""The option `--set`, which gives a graph file or a sweep its settings."""

from typing import Annotated

import typer

from ape.errors import InputError

SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting of the graph, as in batch=8."),
]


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
