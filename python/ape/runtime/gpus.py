"""A GPU as a host's steps use it: its streams, and the copies to and from it."""

import contextlib
from collections import defaultdict
from collections.abc import Callable

import apecore
from ape.graph.protocols import ArrayBackend, Data
from ape.runtime.actions import ValueTable
from ape.scheduling.lowering.steps import Copy, Slot
from apecore.api.arrays import copy_of
from apecore.api.execution import Download, Upload

# PyTorch keeps a workspace for good for each stream that it has seen, so streams are reused.
_SPARE_STREAMS: dict[int, list[apecore.Stream]] = defaultdict(list)


class Gpu:
    """Nodes run on `stream`. Each direction has another for its bulky copies."""

    def __init__(self, device: int, arrays: ArrayBackend, table: ValueTable) -> None:
        self.device, self._arrays, self._table = device, arrays, table
        with apecore.use_device(device):
            spares = _SPARE_STREAMS[device]
            self.stream = spares.pop() if spares else apecore.Stream()
            self.upward, self.downward = (apecore.Stream(blocking=False) for _ in range(2))
        self._waits: dict[Slot, Callable[[], None]] = {}

    def upload(self, step: Copy) -> Callable[[], None]:
        arrays, values = self._arrays, self._table.values
        source, destination = self._table.places((step.source, step.destination))
        copier = Upload(self.stream, self.upward if step.bulky else None)
        target, arrived = None, None

        def upload() -> None:
            nonlocal target, arrived
            array = copier.start(arrays.as_array(values[source]))
            if array is not target:  # a replay knows its arguments by their identity
                target, arrived = array, arrays.from_array(array, self._dtype(values[source]))
            values[destination] = arrived

        return upload

    def download(self, step: Copy) -> Callable[[], None]:
        arrays, values = self._arrays, self._table.values
        source, destination = self._table.places((step.source, step.destination))
        copier = Download(self.stream, self.downward if step.bulky else None)
        dtype = ""

        def start() -> None:
            nonlocal dtype
            dtype = dtype or self._dtype(values[source])
            copier.start(arrays.as_array(values[source]))

        def finish() -> None:
            values[destination] = arrays.from_array(copier.finish(), dtype)

        self._waits[step.destination] = finish
        return start

    def keep_on_gpu(self, step: Copy) -> Callable[[], None]:
        """Copy an output within the GPU, in place of its download."""
        arrays, values = self._arrays, self._table.values
        source, destination = self._table.places((step.source, step.destination))

        def copy() -> None:
            with self.stream:
                array = copy_of(arrays.as_array(values[source]), "K")
            values[destination] = arrays.from_array(array, self._dtype(values[source]))

        self._waits[step.destination] = lambda: None
        return copy

    def finish(self, destination: Slot) -> Callable[[], None]:
        return self._waits[destination]

    def drain(self) -> None:
        """Wait out a failed call, so that neither its work nor its errors reach the next."""
        for stream in (self.upward, self.downward, self.stream):
            with contextlib.suppress(apecore.CudaError):
                stream.synchronize()

    def close(self) -> None:
        self._waits.clear()
        _SPARE_STREAMS[self.device].append(self.stream)

    def _dtype(self, data: Data) -> str:
        return self._arrays.layout(data).dtype
