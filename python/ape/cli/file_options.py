"""The arguments and options that name ape's own files."""

from pathlib import Path
from typing import Annotated, Any

import typer

ProfileArgument = Annotated[Path, typer.Argument(metavar="PROFILE", help="A saved profile.")]


def output_option(help: str) -> Any:
    return typer.Option("--output", "-o", metavar="FILE", help=help)
