"""The options of the commands that make a plan."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from ape.errors import InputError


class MethodChoice(StrEnum):
    auto = "auto"
    heft = "heft"
    exact = "exact"


class ObjectiveChoice(StrEnum):
    latency = "latency"
    throughput = "throughput"


ObjectiveOption = Annotated[ObjectiveChoice, typer.Option(help="Plan for one call, or for many.")]
WholeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="PATTERN", help="Keep each matching module on one machine: 'layers.*'."),
]
MethodOption = Annotated[MethodChoice, typer.Option(help="The scheduler.")]
PinOption = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE=MACHINE", help="Tie a node, or modules, to a machine."),
]
MemoryOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MACHINE=SIZE", help="Cap a machine's memory, as in local-gpu=2GiB."),
]
ReplayOption = Annotated[
    bool | None,
    typer.Option(
        "--replay/--eager",
        help="Run GPU nodes as CUDA graphs, or launch each. By default, the quicker.",
        show_default=False,
    ),
]
StreamOption = Annotated[
    bool, typer.Option(help="Upload weights in every call, if a GPU can't hold them and that pays.")
]


def constraints(
    pins: list[str] | None, memory: list[str] | None, replay: bool | None
) -> dict[str, Any]:
    """The options as keyword arguments of `ape.schedule`."""
    return {
        "pins": _pairs(pins, "--pin", "NODE=MACHINE"),
        "memory": _pairs(memory, "--memory", "MACHINE=SIZE"),
        "replay": replay,
    }


def _pairs(given: list[str] | None, option: str, form: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for pair in given or ():
        key, _, value = (part.strip() for part in pair.rpartition("="))
        if not key or not value:
            raise InputError(f"{option} takes {form}, not {pair!r}")
        if found.setdefault(key, value) != value:
            raise InputError(f"{option} gives {key!r} both {found[key]!r} and {value!r}")
    return found
