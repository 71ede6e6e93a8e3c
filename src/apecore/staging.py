"""Copies that are made again and again, through pinned buffers that they keep.

The host waits only for its own part of each. A shuttle with a `side` stream copies there, beside
the work on `stream`. All of one trip's work must have finished before the next trip starts.
"""

import ctypes
import weakref
from typing import Any

import numpy as np

from apecore import faults
from apecore.array_copies import assign, dense, rearranged
from apecore.arrays import DeviceArray, device_array_like
from apecore.copying import most_threads, staged
from apecore.errors import OutOfMemoryError
from apecore.native import cuda
from apecore.pinning import pinned_array
from apecore.streams import Event, Stream
from apecore.strided import pointer_on

# A call's values are seldom in the core's cache, so these ways pay sooner than for a lone copy.
_STREAMED_FROM_NBYTES, STAGED_FROM_NBYTES, _NBYTES_PER_THREAD = 32 << 10, 3 << 19, 1 << 18
_MOST_LENT = 3  # results of one download that a caller may hold before the rest are copied


class Upload:
    """Gives the same device array for as long as the shape and dtype stay the same."""

    def __init__(self, stream: Stream, side: Stream | None = None) -> None:
        self._stream, self._side, self._event = stream, side, Event(timing=False)
        self._buffer = _Buffer(0)
        self._target: DeviceArray | None = None

    def start(self, source: np.ndarray | DeviceArray) -> DeviceArray:
        """Later work on the stream follows the copy, and the host is free to change `source`."""
        target = self._target
        if target is None or source.shape != target.shape or source.dtype != target.dtype:
            target = self._prepare(source)
        if not target.nbytes:
            return target
        if isinstance(source, DeviceArray):
            assign(target, source, self._stream)
        elif self._via is None:
            self._staged(target, source)
        else:
            if target.nbytes >= _STREAMED_FROM_NBYTES and source.strides == target.strides:
                cuda.stream_out(self._buffer.address, cuda.address_of(source), target.nbytes)
            else:
                self._via[...] = source
            handle = (self._side or self._stream).handle
            cuda.copy(target.pointer, self._buffer.address, target.nbytes, handle, False)
            if self._side:
                cuda.event_record(self._event.handle, handle)
                cuda.stream_wait(self._stream.handle, self._event.handle)
        return target

    def _prepare(self, source: np.ndarray | DeviceArray) -> DeviceArray:
        target = self._target = device_array_like(source, self._stream)
        pointer_on(target, self._stream)
        self._via: np.ndarray | None = None
        if self._side:
            self._stream.synchronize()  # earlier work may still be using that memory
        if not (self._side and target.nbytes >= STAGED_FROM_NBYTES and most_threads() > 1):
            self._buffer = self._buffer.holding(target.nbytes)
            self._via = self._buffer.array_like(target)
        return target

    def _staged(self, target: DeviceArray, source: np.ndarray) -> None:
        assert self._side is not None
        source = rearranged(source, target.strides)
        try:
            ends = target.pointer, cuda.address_of(source)
            staged(*ends, target.nbytes, True, self._side, _NBYTES_PER_THREAD)
        except OutOfMemoryError:  # there is no more memory to pin
            assign(target, source, self._stream)


class Download:
    """With a side stream, results are lent in pinned memory, which is reused once they are gone."""

    def __init__(self, stream: Stream, side: Stream | None = None) -> None:
        self._stream, self._side, self._event = stream, side, Event(timing=False)
        self._buffers = [_Buffer(0)] * (1 + _MOST_LENT * bool(side))  # the last is never lent
        self._dense: object = None  # the last layout that was found to have no gaps

    def start(self, source: DeviceArray) -> None:
        stream, event = self._stream, self._event.handle
        if (form := (source.shape, source.strides, source.dtype)) != self._dense:
            with stream:
                compact = dense(source)
            source, self._dense = compact, form if compact is source else None
        index = 0
        while self._buffers[index].is_lent():
            index += 1
        buffer = self._buffers[index] = self._buffers[index].holding(source.nbytes)
        pointer, handle = pointer_on(source, stream), (self._side or stream).handle
        if self._side:
            cuda.event_record(event, stream.handle)
            cuda.stream_wait(handle, event)
        if source.nbytes:
            cuda.copy(buffer.address, pointer, source.nbytes, handle, False)
        cuda.event_record(event, handle)
        self._under_way: tuple[DeviceArray, _Buffer] | None = source, buffer

    def finish(self) -> np.ndarray:
        assert self._under_way is not None
        (source, buffer), self._under_way = self._under_way, None
        result = buffer.array_like(source)
        cuda.event_synchronize(self._event.handle)
        faults.raise_pending()
        return result.copy("K") if buffer is self._buffers[-1] else buffer.lend(result)


class _Buffer:
    def __init__(self, nbytes: int) -> None:
        self._owner: Any  # an array, which older NumPy's types don't call a buffer
        try:
            self._owner = pinned_array(nbytes, np.uint8) if nbytes else np.empty(0, np.uint8)
        except OutOfMemoryError:  # pinned memory is capped on this host, and ordinary memory works
            self._owner = np.empty(nbytes, np.uint8)
        self.address = self._owner.ctypes.data
        # Not an array, so that every view of a result has that result for its base.
        self._memory: Any = (ctypes.c_char * nbytes).from_buffer(self._owner)
        self._loan: weakref.ref[np.ndarray] | None = None

    def holding(self, nbytes: int) -> "_Buffer":
        """Pinning is slow, so a size that varies is given room to grow."""
        return self if nbytes <= self._owner.size else _Buffer(max(nbytes, 2 * self._owner.size))

    def array_like(self, array: DeviceArray) -> np.ndarray:
        return np.ndarray(array.shape, array.dtype, self._memory, 0, array.strides)

    def lend(self, array: np.ndarray) -> np.ndarray:
        self._loan = weakref.ref(array)
        return array

    def is_lent(self) -> bool:
        return self._loan is not None and self._loan() is not None
