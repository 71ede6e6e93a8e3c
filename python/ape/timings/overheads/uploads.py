"""How an upload's time depends on the rest of its call. This runs in a worker."""

import statistics
from collections.abc import Callable, Sequence
from time import perf_counter

import numpy as np

import apecore
from ape.costs.overheads import Curve, UploadHabits
from apecore.api.execution import STAGED_FROM_NBYTES, Upload, most_threads

_PLAIN_NBYTES, _THREADED_NBYTES = 512 << 10, 4 << 20
_FOOTPRINTS = tuple(int(mib * (1 << 20)) for mib in (0.5, 1, 2, 4, 8, 16, 32, 96))
_WARM_UP_PASSES, _PASSES, _FEWEST_TRIPS = 4, 2, 24  # a last-level cache takes passes to fill
_PAUSES = (0.0, 3e-4, 1e-3, 3e-3, 6e-3)

Trip = Callable[[np.ndarray], float]


def upload_habits() -> UploadHabits:
    with apecore.Stream() as stream:
        upload = Upload(stream, apecore.Stream(blocking=False))

        def trip(source: np.ndarray) -> float:
            start = perf_counter()
            upload.start(source)
            seconds = perf_counter() - start
            stream.synchronize()
            return seconds

        plain = _by_footprint(trip, _PLAIN_NBYTES)
        if most_threads() == 1:
            return UploadHabits(plain=plain)
        pair = [np.ones(_THREADED_NBYTES, np.uint8) for _ in range(2)]
        times = [(pause, *_after(trip, pair, pause)) for pause in _PAUSES]
        return UploadHabits(
            plain=plain,
            threaded=_by_footprint(trip, _THREADED_NBYTES),
            threaded_from_nbytes=STAGED_FROM_NBYTES,
            rested=tuple((pause, second) for pause, _, second in times),
            waking=tuple((pause, max(first - second, 0.0)) for pause, first, second in times),
        )


def _by_footprint(trip: Trip, nbytes: int) -> Curve:
    sources: list[np.ndarray] = []
    curve = []
    for footprint in (each for each in _FOOTPRINTS if each >= nbytes):
        sources += [np.ones(nbytes, np.uint8) for _ in range(footprint // nbytes - len(sources))]
        for source in sources * _WARM_UP_PASSES:
            trip(source)
        passes = max(_PASSES, _FEWEST_TRIPS // len(sources))
        curve.append((footprint, statistics.median(map(trip, sources * passes))))
    return tuple(curve)


def _after(trip: Trip, sources: Sequence[np.ndarray], pause: float) -> list[float]:
    """Each source's time. The host spins through the pause, as it does while its GPU works."""
    rows = []
    for _ in range(_WARM_UP_PASSES + _FEWEST_TRIPS):
        deadline = perf_counter() + pause
        while perf_counter() < deadline:
            pass
        rows.append(list(map(trip, sources)))
    return [statistics.median(times) for times in zip(*rows[_WARM_UP_PASSES:], strict=True)]
