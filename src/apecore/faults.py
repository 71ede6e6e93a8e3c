"""Errors found by kernels: a kernel sets a flag in pinned memory, and the next wait raises."""

import ctypes
import enum

from apecore.errors import OutOfRangeError, SingularMatrixError
from apecore.native import cuda


class Fault(enum.IntEnum):
    OUT_OF_RANGE = 0
    SINGULAR = 1


_WORD_NBYTES = 4
_flags = ctypes.c_uint64()  # both flags as one word; it moves to pinned memory on first use
_address = 0


def address_of(fault: Fault) -> int:
    """The address of the flag that a kernel sets to report this fault."""
    global _address, _flags
    if not _address:
        address = cuda.host_allocate(len(Fault) * _WORD_NBYTES)
        ctypes.c_uint64.from_address(address).value = 0
        _address, _flags = address, ctypes.c_uint64.from_address(address)
    return _address + fault * _WORD_NBYTES


def raise_pending() -> None:
    """Raise the error for any flag that is set, and clear the flags."""
    if found := _flags.value:
        _flags.value = 0
        if found & 1:
            raise OutOfRangeError("an index was out of bounds, in a GPU kernel launched earlier")
        raise SingularMatrixError("Singular matrix, in a GPU kernel launched earlier")
