"""`ape export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import ProfileArgument, output_option
from ape.cli.output import JsonOption
from ape.cli.saving import checked_output
from ape.errors import InputError
from ape.files import write_atomically


class Format(StrEnum):
    csv = "csv"
    saga = "saga"


_BY_SUFFIX = {"": Format.csv, ".csv": Format.csv, ".json": Format.saga}


def export(
    path: ProfileArgument,
    out: Annotated[Path, output_option("The file to write.")],
    to: Annotated[
        Format | None, typer.Option(help="By default, csv for *.csv and saga for *.json.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a profile as CSV, or as SAGA's JSON with what that loses."""
    from ape.report.text import plain

    profile = ape.Profile.load(path)
    checked_output(out, {"profile": path})
    to = to or _BY_SUFFIX.get(out.suffix.lower())
    if to is None:
        raise InputError(f"ape doesn't write {out.suffix} files; use .csv or .json, or give --to")
    saga = profile.to_saga() if to == Format.saga else None
    write_atomically(out, (saga.text if saga else profile.to_csv()).encode())
    if as_json:
        errors = {"compute": saga.compute, "transfers": saga.transfers} if saga else {}
        output.print_json({"path": str(out), **errors})
    else:
        output.print_all(map(plain, [f"wrote {out}", *(saga.losses if saga else ())]))
