"""Whether this process was kept from its cores, by Linux's own counters.

A counter that a sandbox doesn't provide reads as zero, and so never raises a warning.
"""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ape.cluster import cgroups

IGNORE_VARIABLE = "APE_IGNORE_CONTENTION"

_PROC = Path("/proc")
_TICK_SECONDS = 1 / os.sysconf("SC_CLK_TCK")  # the resolution of /proc/stat
_LOST_SHARE = 0.1  # of the time; less doesn't move a median by more than its usual noise
_INTERRUPTED_SHARE = 0.4  # of the samples; their median stands while most are untouched
_STEAL_SLICE_SECONDS = 0.003  # a hypervisor reports no count of its interruptions


class Delay(NamedTuple):
    """Time spent ready to run and not running, and the number of such intervals."""

    seconds: float = 0.0
    intervals: float = 0

    def since(self, earlier: "Delay") -> "Delay":
        return Delay(self.seconds - earlier.seconds, self.intervals - earlier.intervals)


class Counters(NamedTuple):
    """Running totals at one moment."""

    wall_seconds: float
    process_seconds: float  # of CPU, in all this process's threads
    thread_seconds: float  # of CPU, in the calling thread
    thread: int
    run_queue: dict[int, Delay]  # by thread
    busy_seconds: float  # of the cores that this process may use, for any process
    steal_seconds: dict[int, float]  # by core
    throttling: Delay


def is_watched() -> bool:
    """Whether contention is looked for. The user can turn that off."""
    return os.environ.get(IGNORE_VARIABLE, "") in ("", "0")


def read_counters() -> Counters:
    cores = dict(_core_times())
    return Counters(
        wall_seconds=time.perf_counter(),
        process_seconds=time.process_time(),
        thread_seconds=time.thread_time(),
        thread=threading.get_native_id(),
        run_queue=dict(_run_queue_delays()),
        busy_seconds=sum(busy for busy, _ in cores.values()),
        steal_seconds={core: steal for core, (_, steal) in cores.items()},
        throttling=_throttling(),
    )


def warnings(before: Counters, after: Counters, sample_seconds: float) -> list[str]:
    """A warning if the delays between two readings would move the median of such samples."""
    elapsed = after.wall_seconds - before.wall_seconds
    # A throttled thread also waits in the run queue, so throttling is named first.
    causes = {
        "a cgroup's CPU quota withheld": after.throttling.since(before.throttling),
        "other processes took": _wait_for_others(before, after),
        "the hypervisor took": _steal(before, after),
    }
    for cause, delay in causes.items():
        lost = min(delay.seconds, elapsed)
        interrupted = delay.intervals * sample_seconds > _INTERRUPTED_SHARE * (elapsed - lost)
        if lost > _LOST_SHARE * elapsed and interrupted:
            return [f"the host was busy: {cause} {10 * round(10 * lost / elapsed)}% of the time"]
    return []


def _wait_for_others(before: Counters, after: Counters) -> Delay:
    """The longest run-queue wait of any thread, less what this process's own threads explain."""
    waits = {
        thread: delay.since(before.run_queue.get(thread, Delay()))
        for thread, delay in after.run_queue.items()
    }
    own_seconds = after.process_seconds - before.process_seconds
    in_other_threads = own_seconds - (after.thread_seconds - before.thread_seconds)
    caller, longest = waits.get(after.thread, Delay()), max(waits.values(), default=Delay())
    # BLAS threads also wait for each other, but no longer for other processes than those ran.
    rounding = _TICK_SECONDS * (1 + len(after.steal_seconds) ** 0.5)
    in_other_processes = after.busy_seconds - before.busy_seconds - own_seconds - rounding
    return max(
        caller._replace(seconds=caller.seconds - in_other_threads),
        longest._replace(seconds=min(longest.seconds, in_other_processes)),
    )


def _steal(before: Counters, after: Counters) -> Delay:
    """This process's share of the time stolen from its cores, for each of its busy threads."""
    earlier = before.steal_seconds
    stolen = [total - earlier.get(core, total) for core, total in after.steal_seconds.items()]
    certain = sum(max(seconds - _TICK_SECONDS, 0.0) for seconds in stolen)
    elapsed = after.wall_seconds - before.wall_seconds
    own = min(after.process_seconds - before.process_seconds, elapsed)
    seconds = certain * own / max(after.busy_seconds - before.busy_seconds, own, _TICK_SECONDS)
    return Delay(seconds, seconds / _STEAL_SLICE_SECONDS)


def _run_queue_delays() -> Iterator[tuple[int, Delay]]:
    for path in (_PROC / "self/task").glob("*/schedstat"):
        match _text(path).split():
            case [_, wait_ns, slices]:
                yield int(path.parent.name), Delay(int(wait_ns) * 1e-9, int(slices))


def _core_times() -> Iterator[tuple[int, tuple[float, float]]]:
    """The busy and the stolen seconds of each core that this process may use."""
    allowed = {f"cpu{core}": core for core in os.sched_getaffinity(0)}
    for line in _text(_PROC / "stat").splitlines():
        match line.split():
            case [name, user, nice, system, _, _, _, _, steal, *_] if name in allowed:
                busy = int(user) + int(nice) + int(system)
                yield allowed[name], (busy * _TICK_SECONDS, int(steal) * _TICK_SECONDS)


def _throttling() -> Delay:
    """The total for this process's cgroup and its ancestors."""
    seconds = periods = 0.0
    for folder in _cpu_cgroups():
        stat = dict(re.findall(r"(\w+) (\d+)", _text(folder / "cpu.stat")))
        seconds += int(stat.get("throttled_usec", 0)) * 1e-6  # version 2
        seconds += int(stat.get("throttled_time", 0)) * 1e-9  # version 1
        periods += int(stat.get("nr_throttled", 0))
    return Delay(seconds, periods)


@functools.cache
def _cpu_cgroups() -> list[Path]:
    return cgroups.folders("cpu")


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):  # it is missing, or its thread has ended
        return path.read_text()
    return ""
