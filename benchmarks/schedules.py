"""HEFT's speed and memory, and each scheduler's makespan on the tables given. It needs no GPU.

python benchmarks/schedules.py [COST_TABLE...]
"""

import random
import resource
import sys
import time
from pathlib import Path

from scoreboard import Scoreboard

import ape

MACHINES = [f"m{number}" for number in range(8)]


def layered(size):
    """Layers √n wide, in which each node has one to three parents."""
    rng, width = random.Random(0), int(size**0.5)
    compute = {str(i): {machine: rng.uniform(1, 20) for machine in MACHINES} for i in range(size)}
    edges = [
        (str((i // width - 1) * width + parent), str(i), rng.uniform(0, 20))
        for i in range(width, size)
        for parent in rng.sample(range(width), rng.randint(1, 3))
    ]
    return ape.CostTable(MACHINES, compute, edges)


def timed(table, method):
    start = time.perf_counter()
    return ape.schedule(table, method), time.perf_counter() - start


if __name__ == "__main__":
    board = Scoreboard(needs_gpu=False)
    board.table("tasks on 8 machines", "heft, s", "the process's peak MiB")
    for size, limit in ((3000, 0.5), (100_000, 30)):
        _, seconds = timed(layered(size), "heft")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        board.row(f"{size:,}", f"{seconds:.2f}", f"{peak:.0f}")
        board.check(f"{size:,} tasks in {limit} s and 1 GiB", seconds <= limit and peak < 1024)
    board.table("table", "heft", "auto", "auto, s", "exact", "its bound")
    for path in sys.argv[1:]:
        table = ape.CostTable.load(path)
        (heft, _), (auto, seconds), (exact, _) = (
            timed(table, m) for m in ("heft", "auto", "exact")
        )
        figures = (heft.makespan, auto.makespan, round(seconds, 1), exact.makespan, exact.bound)
        board.row(Path(path).stem, *(f"{figure:g}" for figure in figures))
    board.finish()
