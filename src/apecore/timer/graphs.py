"""Capturing calls as a CUDA graph, whose replay has no launch gaps."""

import contextlib
import weakref
from collections.abc import Callable

from apecore.errors import CudaError
from apecore.native import cuda, release
from apecore.streams import Stream


class CapturedCalls:
    """`fn` called `count` times. It raises if `fn` does anything that a capture forbids."""

    def __init__(self, fn: Callable[[], object], count: int, stream: Stream) -> None:
        self._stream = stream
        cuda.capture_begin(stream.handle)
        try:
            for _ in range(count):
                fn()
        except BaseException:
            with contextlib.suppress(CudaError):
                if graph := cuda.capture_end(stream.handle):
                    cuda.graph_destroy(graph)
            raise
        self._graph = cuda.capture_end(stream.handle)
        if self._graph:
            weakref.finalize(self, release, cuda.graph_destroy, self._graph).atexit = False

    @property
    def is_empty(self) -> bool:
        return not self._graph

    def replay(self) -> None:
        cuda.graph_launch(self._graph, self._stream.handle)
