"""Checking where a command will save, before it does the work."""

from collections.abc import Mapping
from pathlib import Path

from ape.errors import InputError
from ape.files import check_writable


def checked_output(path: Path | None, others: Mapping[str, Path | None]) -> Path | None:
    """`path` made absolute, if it can be written and is none of `others`, the command's inputs."""
    if path is None:
        return None
    path = path.absolute()  # a graph file may change directory
    check_writable(path)
    for kind, other in others.items():
        if other is None:
            continue
        exist = path.exists() and other.exists()
        if path.samefile(other) if exist else path.resolve() == other.resolve():
            raise InputError(f"saving to {path} would overwrite the {kind}")
    return path
