"""Timestamps written by the GPU, which can time one node among others or inside a CUDA graph."""

import numpy as np

from apecore.arrays import device_array
from apecore.native import cuda
from apecore.streams import current_stream


class Stamps:
    """A start and a stop timestamp for each of `count` intervals."""

    def __init__(self, count: int) -> None:
        self._readings = device_array((count, 2), np.int64)

    def start(self, interval: int) -> None:
        cuda.launch_stamp(self._readings.pointer + 16 * interval, current_stream().handle)

    def stop(self, interval: int) -> None:
        cuda.launch_stamp(self._readings.pointer + 16 * interval + 8, current_stream().handle)

    def seconds(self) -> np.ndarray:
        """Each interval's latest length, one stamp's cost included. The work must have finished."""
        starts, stops = self._readings.copy_to_host().T
        return np.asarray((stops - starts) * 1e-9)
