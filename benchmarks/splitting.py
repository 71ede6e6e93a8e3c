"""How long `split_dag` takes over 8 machines, and how that grows. It needs no GPU.

python benchmarks/splitting.py
"""

import random
import time

from scoreboard import Scoreboard

import ape

MACHINES = {name: {"type": "cpu"} for name in "abcd"}
MACHINES |= {f"{name}-gpu": {"type": "gpu", "host": name} for name in "abcd"}


def chain(size, _):
    return {f"v{i + 1}": {"fn": "f", "args": (f"v{i}",)} for i in range(size)}


def layers(size, rng):
    """Layers √n wide, in which each job has one to three parents."""
    width = int(size**0.5)

    def parents(i):
        above = i // width * width - width
        return tuple(f"v{above + rng.randrange(width)}" for _ in range(rng.randint(1, 3)))

    return {f"v{i}": {"fn": "f", "args": parents(i)} for i in range(size)}


def seconds_to_split(shape, size):
    rng = random.Random(0)
    dag = shape(size, rng)
    placement = {key: rng.choice(list(MACHINES)) for key in dag}
    times = []
    for _ in range(5):
        start = time.perf_counter()
        parts = ape.split_dag(dag, placement, machines=MACHINES, home="a")
        times.append(time.perf_counter() - start)
        del parts  # freeing them is no part of splitting
    return sorted(times)[2]


if __name__ == "__main__":
    board = Scoreboard(needs_gpu=False)
    board.table("random placement of", "10,000 jobs, s", "100,000 jobs, s", "ratio")
    for shape in (chain, layers):
        small, large = (seconds_to_split(shape, size) for size in (10_000, 100_000))
        board.row(shape.__name__, f"{small:.3f}", f"{large:.2f}", f"{large / small:.1f}")
        board.check(f"{shape.__name__}: 100,000 jobs in 3 s", large < 3)
        board.check(f"{shape.__name__}: at most 15 times the time", large <= 15 * small)
    board.finish()
