"""`auto` against round robin by chain and even contiguous splits, and its speed. It needs no GPU.

python benchmarks/search.py [--first-seed N] [--cases N] [NODESxMACHINES...]

Each case is a generated graph and cluster. Every plan is timed by the simulator.
"""

import argparse
import itertools
import math
import statistics
import time

from scoreboard import Scoreboard
from task_graphs import SHAPES, contiguous_splits, generated_case, round_robins

import ape
from ape.scheduling.schedulers.candidates import Planner

SIZES = ("100x2", "100x8", "100x64", "1000x2", "1000x8", "1000x64", "10000x8", "10000x64")
TIMED_SIZE, LIMIT_SECONDS = "10000x8", 10


def best_simple_seconds(case):
    """As `ape.place` would give, without making each plan."""
    planner, least = Planner(case.profile, {}, None), math.inf
    placements = itertools.chain(round_robins(case), contiguous_splits(case))
    for placement in {tuple(each.values()): each for each in placements}.values():
        least = min(least, *(each.simulation.seconds for each in planner.candidates(placement)))
    return least


def score(board, size, seeds):
    ratios, times = [], []
    for seed in seeds:
        case = generated_case(seed, *map(int, size.split("x")))
        start = time.process_time()
        plan = ape.schedule(case.profile)
        times.append(time.process_time() - start)
        ratios.append(plan.makespan / best_simple_seconds(case))
        name = f"{size}, seed {seed} ({case.description})"
        board.check(f"{name}: auto takes {ratios[-1]:.4f} of a simple placement", ratios[-1] <= 1)
        if size == TIMED_SIZE:
            board.check(f"{name}: planned in {times[-1]:.1f} s", times[-1] < LIMIT_SECONDS)
    spreads = [(statistics.median(each), max(each)) for each in (ratios, times)]
    board.row(size, *(f"{x:.3f}" for x in spreads[0]), *(f"{x:.1f}" for x in spreads[1]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="NODESxMACHINES")
    parser.add_argument("--first-seed", type=int, default=7000)
    parser.add_argument("--cases", type=int, default=len(SHAPES), help="for each size")
    args, board = parser.parse_args(), Scoreboard(needs_gpu=False)
    board.table(
        "nodes x machines", "auto ÷ best simple, median", "worst", "auto, median s", "worst"
    )
    for size in args.sizes:
        score(board, size, range(args.first_seed, args.first_seed + args.cases))
    board.finish()
