"""Errors that a kernel finds. It sets a word of host memory, and the next wait raises the error."""

import ctypes
import enum

from apecore.errors import OutOfRangeError, SingularMatrixError
from apecore.native import cuda


class Fault(enum.IntEnum):
    OUT_OF_RANGE = 0
    SINGULAR = 1


_WORD_NBYTES = 4
_both_words = ctypes.c_uint64()  # an ordinary 0, until a kernel needs one that it can reach
_address = 0


def address_of(fault: Fault) -> int:
    global _address, _both_words
    if not _address:
        address = cuda.host_allocate(len(Fault) * _WORD_NBYTES)
        ctypes.c_uint64.from_address(address).value = 0
        _address, _both_words = address, ctypes.c_uint64.from_address(address)
    return _address + fault * _WORD_NBYTES


def raise_pending() -> None:
    if found := _both_words.value:
        _both_words.value = 0
        if found & 1:
            raise OutOfRangeError("an index was out of bounds, in a GPU kernel launched earlier")
        raise SingularMatrixError("Singular matrix, in a GPU kernel launched earlier")
