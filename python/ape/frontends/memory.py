"""Refusing inputs that can't fit, before the kernel kills the process that tries."""

from collections.abc import Mapping

from ape.cluster import cgroups
from ape.errors import TooLargeError
from ape.units import format_bytes

_COPIES = 4  # the caller's, the message at each end, and the worker's


def check_inputs_fit(nbytes: Mapping[str, int]) -> None:
    """Raise if the inputs and parameters, whose sizes `nbytes` has by name, can't be profiled."""
    total, memory = sum(nbytes.values()), cgroups.memory_nbytes()
    if total * _COPIES > memory:
        largest = max(nbytes, key=nbytes.__getitem__)
        raise TooLargeError(
            f"the inputs are too large for memory: they take {format_bytes(total)} "
            f"({largest} takes {format_bytes(nbytes[largest])}), sending them to a worker takes "
            f"{_COPIES} times that, and this host has {format_bytes(memory)}. Use smaller shapes"
        )
