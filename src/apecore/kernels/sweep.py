"""Vector addition and copies with a chosen launch shape, for comparing shapes."""

from apecore.jit.compiler import specialised
from apecore.jit.launching import KernelLaunch, blocks_for, integers

TASKS = ("add", "direct copy", "shared-memory copy")  # Task in sweep.cuh


def launch(task: str, size: int, threads: int, each: int) -> KernelLaunch:
    """A launch over two dense float32 inputs and an output. A copy reads only the first input."""
    source = specialised(
        "sweep", {}, {"kTask": TASKS.index(task), "kThreads": threads, "kEach": each}
    )
    return KernelLaunch(
        "sweep", source, (blocks_for(size, threads * each), 1, threads, 1), integers(size)
    )
