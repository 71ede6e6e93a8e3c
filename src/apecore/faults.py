"""Errors that a kernel finds. It sets a word of host memory, and the next wait raises the error."""

import ctypes

from apecore.errors import OutOfRangeError
from apecore.native import cuda

_out_of_range = ctypes.c_int32()  # an ordinary 0, until a kernel needs one that it can reach
_address = 0


def out_of_range_address() -> int:
    global _address, _out_of_range
    if not _address:
        address = cuda.host_allocate(ctypes.sizeof(ctypes.c_int32))
        ctypes.c_int32.from_address(address).value = 0
        _address, _out_of_range = address, ctypes.c_int32.from_address(address)
    return _address


def raise_pending() -> None:
    if _out_of_range.value:
        _out_of_range.value = 0
        raise OutOfRangeError("an index was out of bounds, in a GPU kernel launched earlier")
