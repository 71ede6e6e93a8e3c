"""The steps that a machine takes. They hold names, not code, so they can be priced as well as run.

A GPU does nothing unless its host tells it to, so its steps are in its host's list.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Slot:
    """A value in one machine's memory."""

    value: str
    machine: str


@dataclass(frozen=True, slots=True)
class Launch:
    node: str
    machine: str
    args: tuple[Slot, ...]
    outputs: tuple[Slot, ...]


@dataclass(frozen=True, slots=True)
class Copy:
    """Between a host and one of its GPUs."""

    source: Slot
    destination: Slot


@dataclass(frozen=True, slots=True)
class Send:
    """To another host. It doesn't wait for the value to be received."""

    source: Slot
    destination: Slot


@dataclass(frozen=True, slots=True)
class Wait:
    """For the matching `Send`."""

    source: Slot
    destination: Slot


@dataclass(frozen=True, slots=True)
class Free:
    slot: Slot


Step = Launch | Copy | Send | Wait | Free
