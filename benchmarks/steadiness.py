"""How much this host's own speed varies, which no prediction can do better than.

python benchmarks/steadiness.py

Each figure is how much slower the slowest tenth of a few seconds is than the quickest tenth.
"""

import statistics
from timeit import repeat

import numpy as np
from scoreboard import Scoreboard

WINDOWS, MAX_VARIATION = 120, 0.1


def main():
    large, square = np.ones(1 << 20), np.ones((500, 500))
    works = {
        "Python": lambda: list(map(str, range(5000))),
        "a copy of 8 MiB": large.copy,
        "a product on every core": lambda: square @ square,
    }
    rows = [
        [statistics.median(repeat(work, number=1, repeat=9)) for work in works.values()]
        for _ in range(WINDOWS)
    ]
    board = Scoreboard(needs_gpu=False)
    board.table("work", "median µs", "variation")
    for name, times in zip(works, zip(*rows, strict=True), strict=True):
        quick, *_, slow = statistics.quantiles(times, n=10)
        board.row(name, f"{statistics.median(times) * 1e6:.0f}", f"{slow / quick - 1:.0%}")
        board.check(
            f"{name} varies by at most {MAX_VARIATION:.0%}", slow / quick - 1 <= MAX_VARIATION
        )
    board.finish()


if __name__ == "__main__":
    main()
