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
from apecore.api.kernels import write
from apecore.api.linalg import give_own_handles

# Each of these streams has cuBLAS workspaces for good, ape's and PyTorch's, so they are reused.
_SPARE_STREAMS: dict[int, list[apecore.Stream]] = defaultdict(list)


class Uploader:
    """Uploads one value in every call, always into the same array."""

    def __init__(self, copier: Upload, arrays: ArrayBackend) -> None:
        self._copier, self._arrays = copier, arrays
        self._target: apecore.DeviceArray | None = None
        self.arrived: Data = None

    def start(self, data: Data, buffer: Upload | None = None) -> Data:
        """With a `buffer`, it crosses into that, and then takes its turn among the kernels."""
        array = self._arrays.as_array(data)
        array = self._copier.start(buffer.start(array) if buffer else array)
        if array is not self._target:  # a replay knows its arguments by their identity
            dtype = self._arrays.layout(data).dtype
            self._target, self.arrived = array, self._arrays.from_array(array, dtype)
        return self.arrived


class Gpu:
    """Nodes run on `stream`. Each direction has another for its bulky copies."""

    def __init__(self, device: int, arrays: ArrayBackend, table: ValueTable) -> None:
        self.device, self._arrays, self._table = device, arrays, table
        with apecore.use_device(device):
            spares = _SPARE_STREAMS[device]
            self.stream = spares.pop() if spares else apecore.Stream()
            self.upward, self.downward = (apecore.Stream(blocking=False) for _ in range(2))
        give_own_handles(self.stream)
        self.uploaders: dict[Copy, Uploader] = {}
        self._waits: dict[Slot, Callable[[], None]] = {}

    def upload(self, step: Copy) -> Callable[[], None]:
        source, destination = self._table.places((step.source, step.destination))
        copier = Upload(self.stream, self.upward if step.bulky else None)
        self.uploaders[step] = Uploader(copier, self._arrays)
        values, start = self._table.values, self.uploaders[step].start

        def upload() -> None:
            values[destination] = start(values[source])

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

    def static_copy(self, slot: Slot) -> Callable[[], None]:
        """Replace a value with a copy, which is the same array in every call."""
        arrays, values, place = self._arrays, self._table.values, self._table.place(slot)
        target: apecore.DeviceArray | None = None
        static: Data = None

        def copy() -> None:
            nonlocal target, static
            with self.stream:
                array = arrays.as_array(values[place])
                if target is None:
                    target = copy_of(array, "K")
                    static = arrays.from_array(target, self._dtype(values[place]))
                else:
                    write(target, array)
            values[place] = static

        return copy

    def finish(self, destination: Slot) -> Callable[[], None]:
        return self._waits[destination]

    def drain(self) -> None:
        """Wait out a failed call, so that neither its work nor its errors reach the next."""
        for stream in (self.upward, self.downward, self.stream):
            with contextlib.suppress(apecore.CudaError):
                stream.synchronize()

    def close(self) -> None:
        self.uploaders.clear()
        self._waits.clear()
        _SPARE_STREAMS[self.device].append(self.stream)

    def _dtype(self, data: Data) -> str:
        return self._arrays.layout(data).dtype
