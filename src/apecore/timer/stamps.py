"""Timing pieces of GPU work one by one, while they run among others or in a CUDA graph."""

import numpy as np

from apecore.arrays import device_array
from apecore.native import cuda
from apecore.streams import current_stream


class Stamps:
    """A pair of readings of the GPU's clock for each of `count` pieces."""

    def __init__(self, count: int) -> None:
        self._readings = device_array((count, 2), np.int64)

    def start(self, piece: int) -> None:
        cuda.launch_stamp(self._readings.pointer + 16 * piece, current_stream().handle)

    def stop(self, piece: int) -> None:
        cuda.launch_stamp(self._readings.pointer + 16 * piece + 8, current_stream().handle)

    def seconds(self) -> np.ndarray:
        """Each piece's latest time, with that of a stamp. The work must have finished."""
        starts, stops = self._readings.copy_to_host().T
        return np.asarray((stops - starts) * 1e-9)
