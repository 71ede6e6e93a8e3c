"""`ape export`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import ape
from ape.cli import output
from ape.cli.file_options import ProfileArgument, output_option
from ape.cli.output import JsonOption
from ape.cli.saving import destination
from ape.files import write_atomically


class Format(StrEnum):
    csv = "csv"
    saga = "saga"


def export(
    path: ProfileArgument,
    out: Annotated[Path, output_option("The file to write.")],
    to: Annotated[
        Format | None, typer.Option(help="By default, saga for *.json and else csv.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a profile as CSV, or as SAGA's JSON with what that loses."""
    from ape.report.text import plain

    profile = ape.Profile.load(path)
    destination(out, {"profile": path})
    to = to or (Format.saga if out.suffix.lower() == ".json" else Format.csv)
    saga = profile.to_saga() if to == Format.saga else None
    write_atomically(out, (saga.text if saga else profile.to_csv()).encode())
    if as_json:
        misfits = {"compute": saga.compute, "transfers": saga.transfers} if saga else {}
        output.print_json({"path": str(out), **misfits})
    else:
        output.print_all(map(plain, [f"wrote {out}", *(saga.losses if saga else ())]))
