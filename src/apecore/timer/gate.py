"""Holding a stream still while work is queued behind it, so that launching isn't timed."""

import contextlib
from collections.abc import Iterator

import numpy as np

from apecore.native import cuda
from apecore.pinning import pinned_array
from apecore.streams import Stream

_RELEASED, _TIMED_OUT = 0, 1  # GateFlags in ape.h


class Gate:
    """A blocking kernel that the host releases.

    It has a timeout, because code that waits for the GPU behind a gate would otherwise hang.
    """

    def __init__(self) -> None:
        self._flags = pinned_array(2, np.uint32)
        self._flags[:] = 0
        self._address = self._flags.ctypes.data
        self._ticket = 0

    @contextlib.contextmanager
    def holding(self, stream: Stream, timeout_seconds: float) -> Iterator[None]:
        self._ticket = self._ticket % (2**32 - 1) + 1
        try:
            cuda.launch_gate(self._address, self._ticket, int(timeout_seconds * 1e9), stream.handle)
            yield
        finally:
            self._flags[_RELEASED] = self._ticket

    @property
    def timed_out(self) -> bool:
        """Whether the last gate timed out. It is valid once the stream has passed that gate."""
        return bool(self._flags[_TIMED_OUT] == self._ticket)
