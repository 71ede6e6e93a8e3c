"""Capturing calls as a CUDA graph, whose replay has no launch gaps."""

import contextlib
import functools
import weakref
from collections.abc import Callable

from apecore.errors import CudaError
from apecore.native import cuda, release
from apecore.streams import Stream


class CapturedCalls:
    """A CUDA graph of `count` calls of `fn`. Making it raises if `fn` can't be captured."""

    def __init__(self, fn: Callable[[], object], count: int, stream: Stream) -> None:
        self._stream = stream
        cuda.capture_begin(stream.handle)
        try:
            for _ in range(count):
                fn()
        except BaseException:
            with contextlib.suppress(CudaError):
                cuda.capture_destroy(cuda.capture_end(stream.handle))
            raise
        self._capture = cuda.capture_end(stream.handle)
        weakref.finalize(self, release, cuda.capture_destroy, self._capture).atexit = False

    @functools.cached_property
    def _graph(self) -> int:
        """The executable graph, made on first use because instantiating may wait for the GPU."""
        if graph := cuda.graph_instantiate(self._capture):
            weakref.finalize(self, release, cuda.graph_destroy, graph).atexit = False
        return graph

    @property
    def is_empty(self) -> bool:
        return not self._graph

    def replay(self) -> None:
        cuda.graph_launch(self._graph, self._stream.handle)
