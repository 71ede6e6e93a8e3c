"""The memory and cores that this process may use, under its cgroup and every ancestor of that.

Containers, systemd and Slurm all set limits this way, often on an ancestor. Versions 1 and 2 of
cgroups are both read.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil

_PROCESS = Path("/proc/self")


def folders(controller: str) -> list[Path]:
    """This process's cgroup for `controller`, such as "cpu", and then its visible ancestors."""
    memberships = (line.split(":", 2) for line in _text(_PROCESS / "cgroup").splitlines())
    groups = {name: Path(path) for _, names, path in memberships for name in names.split(",")}
    hierarchy = controller if controller in groups else ""  # version 2's has no name
    if (group := groups.get(hierarchy)) is None:
        return []
    for root, mount_point in _mounts(hierarchy):
        if group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
            return [mount_point / folder for folder in (below, *below.parents)]
    return []


def memory_nbytes() -> int:
    """The host's memory, or the lowest cgroup limit if that is less."""
    limits = []
    for folder in folders("memory"):
        limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
        # In version 1, this includes the ancestors that a container can't see.
        inherited = re.findall(r"hierarchical_memory_limit (\d+)", _text(folder / "memory.stat"))
        limits += map(int, inherited)
    return min([psutil.virtual_memory().total, *limits])


def core_count() -> int:
    """How many threads can run at once without being throttled by a CPU quota; at least 1."""
    counts = [len(os.sched_getaffinity(0))]
    for folder in folders("cpu"):
        files = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        match [number for name in files for number in _numbers(folder / name)]:
            case [quota, period]:
                counts.append(max(1, quota // period))
    return min(counts)


def _mounts(hierarchy: str) -> Iterator[tuple[Path, Path]]:
    """For each mount of the hierarchy, the cgroup that is mounted and the mount point."""
    for line in _text(_PROCESS / "mountinfo").splitlines():
        fields = line.split(" ")
        kind, options = fields[-3], fields[-1].split(",")
        if (kind == "cgroup" and hierarchy in options) or (kind == "cgroup2" and not hierarchy):
            yield _unescaped(fields[3]), _unescaped(fields[4])


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))


def _numbers(path: Path) -> list[int]:
    """The numbers in a limit's file, without the `max` or `-1` that means no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
