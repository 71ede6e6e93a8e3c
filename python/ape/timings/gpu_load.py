"""Whether another process is running work on the current GPU.

NVML's list of processes can't tell: it includes idle ones, such as ape's own parent, and in a
container their ids are of another namespace. But a GPU gives processes turns of a millisecond or
two, so a tiny kernel that usually takes microseconds has to wait while another process is at work.
"""

import time

import apecore
from apecore.api.timing import Rule, Stamps, collect, read_conditions

_PROBES = 8
_SLOW_PROBES = 4  # the first after a rest may be slow anyway, and the host may interrupt others
_SLOW_SECONDS = 3e-4
_GAP_SECONDS = 2e-4  # lets the GPU turn to another process


def gpu_is_busy() -> bool:
    if read_conditions().processes == 1:
        return False
    stamps, stream = Stamps(1), apecore.current_stream()

    def round_trip() -> float:
        time.sleep(_GAP_SECONDS)
        start = time.perf_counter()
        stamps.start(0)
        stream.synchronize()
        return time.perf_counter() - start

    apecore.synchronize()
    probes, _ = collect(round_trip, Rule.fixed(_PROBES))
    return sum(seconds > _SLOW_SECONDS for seconds in probes) >= _SLOW_PROBES
