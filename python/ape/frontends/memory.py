"""Refusing inputs that can't fit, before the kernel kills the process that tries."""

from collections.abc import Mapping
from pathlib import Path

import psutil

from ape.errors import TooLargeError
from ape.units import format_bytes

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_COPIES = 4  # the caller's, the message at each end, and the worker's


def check_inputs_fit(nbytes: Mapping[str, int]) -> None:
    """`nbytes` has the size of each input and parameter, by name."""
    total, memory = sum(nbytes.values()), _memory_nbytes()
    if total * _COPIES > memory:
        largest = max(nbytes, key=nbytes.__getitem__)
        raise TooLargeError(
            f"the inputs are too large for memory: they take {format_bytes(total)} "
            f"({largest} takes {format_bytes(nbytes[largest])}), sending them to a worker takes "
            f"{_COPIES} times that, and this host has {format_bytes(memory)}. Use smaller shapes"
        )


def _memory_nbytes() -> int:
    limits = [psutil.virtual_memory().total]
    for path in map(Path, _CONTAINER_LIMITS):
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            limits.append(int(limit))
    return min(limits)
