"""Moving bytes between the host and a GPU, by the quickest method for their size and memory."""

import functools
import os

from apecore.errors import OutOfMemoryError
from apecore.native import cuda
from apecore.streams import Stream

STAGED_FROM_NBYTES = 8 << 20  # below this, waking the threads costs more than they save
_MOST_THREADS = 16
_NBYTES_PER_THREAD = 1 << 20


def move(
    destination: int, source: int, nbytes: int, to_device: bool, stream: Stream, wait: bool
) -> None:
    if nbytes >= STAGED_FROM_NBYTES and most_threads() > 1:
        host = source if to_device else destination
        if cuda.device_of_pointer(host) is None:
            try:
                return staged(destination, source, nbytes, to_device, stream)
            except OutOfMemoryError:
                pass  # pinned memory is capped on this host, but the driver has its own
    return cuda.copy(destination, source, nbytes, stream.handle, wait)


def staged(
    destination: int,
    source: int,
    nbytes: int,
    to_device: bool,
    stream: Stream,
    nbytes_per_thread: int = _NBYTES_PER_THREAD,
) -> None:
    """Through pinned chunks on several threads. It has finished when it returns."""
    threads = max(1, min(most_threads(), nbytes // nbytes_per_thread))
    cuda.stream_synchronize(stream.handle)
    cuda.staged_copy(destination, source, nbytes, to_device, threads)


@functools.cache
def most_threads() -> int:
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)
