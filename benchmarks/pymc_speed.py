"""ape's function for each PyMC model against PyMC's own Numba function, and ape's verdict.

python benchmarks/pymc_speed.py [MODEL...] [--scales 1 100]

Both take a flat vector and give a flat gradient. PyMC's is called as its NUTS calls it, with no
check of its input. With a GPU, the plan with all that can go there is timed too, and the side that
ape chose must be within 15% of the quicker one. With none, only the CPU's target is checked.
"""

import argparse
import statistics
import warnings
from contextlib import ExitStack
from time import perf_counter

import numpy as np
import pymc as pm
from pymc_models import MODELS
from scoreboard import Scoreboard

import ape
from ape.units import format_seconds

RATIO, MARGIN_SECONDS, VERDICT_RATIO = 1.2, 10e-6, 1.15
ROUNDS, ROUND_SECONDS = 15, 0.03
NUDGE = 1e-13


def seconds_of(functions, vector):
    """Each function's median call in its quickest round. They take turns, as the pace varies."""
    rounds = {name: [] for name in functions}
    for _ in range(ROUNDS):
        for name, function in functions.items():
            times, end = [], perf_counter() + ROUND_SECONDS
            while len(times) < 3 or perf_counter() < end:
                start = perf_counter()
                function(vector)
                times.append(perf_counter() - start)
            rounds[name].append(statistics.median(times))
    return {name: min(medians) for name, medians in rounds.items()}


def plans_for(profile):
    plans = {"ape": ape.schedule(profile)}
    for gpu in (name for name in profile.machines if profile.machine(name).type == "gpu"):
        able = {node: profile.cost(node, gpu).reason is None for node in profile.nodes}
        plans[gpu] = ape.place(
            profile, {n: gpu if can else profile.home for n, can in able.items()}
        )
    return plans


def check_results(board, case, ours, theirs, vector):
    """Within 1e-6, or within what rounding the point does to PyMC's own result, if that is more.

    An eigendecomposition's gradient divides by the gaps between eigenvalues, which may be tiny.
    """
    expected, found = np.hstack(theirs(vector)), np.hstack(ours(vector))
    nudged = [np.hstack(theirs(vector + step * NUDGE)) for step in range(1, 9)]
    usual, rounding = 1e-6 * (1 + np.abs(expected)), 2 * np.ptp(nudged, axis=0)
    if np.any((errors := np.abs(found - expected)) > usual):
        print(f"{case} differs by {errors.max():.2g}; rounding explains {rounding.max():.2g}")
    board.check(f"{case} matches PyMC", np.all(errors <= np.maximum(usual, rounding)))


def compare(board, name, scale):
    model, case = MODELS[name](scale), f"{name} ×{scale:g}"
    vector = pm.blocking.DictToArrayBijection.map(model.initial_point(random_seed=0)).data
    theirs = model.logp_dlogp_function(ravel_inputs=True, mode="NUMBA")._pytensor_function
    theirs.trust_input = True
    graph = ape.from_pymc(model)
    plans = plans_for(ape.profile(graph))
    with ExitStack() as held:
        functions = {k: held.enter_context(ape.function(graph, p)) for k, p in plans.items()}
        if name != "minibatch":  # each function draws its own
            check_results(board, case, functions["ape"], theirs, vector)
        seconds = seconds_of({"PyMC": theirs, **functions}, vector)
    plan, on_gpu = plans["ape"], [seconds[key] for key in plans if key != "ape"]
    used = " and ".join(machine for machine, nodes in plan.order.items() if nodes)
    board.row(
        case,
        format_seconds(seconds["PyMC"]),
        format_seconds(seconds["ape"]),
        f"{seconds['ape'] / seconds['PyMC']:.2f}",
        format_seconds(plan.makespan),
        f"{used}, compiled" if plan.execution.is_compiled else used,
        format_seconds(min(on_gpu)) if on_gpu else "no GPU",
    )
    limit = RATIO * seconds["PyMC"] + MARGIN_SECONDS
    board.check(f"{case}: within 1.2 times PyMC's time plus 10 µs", seconds["ape"] <= limit)
    if on_gpu:
        sides = {False: seconds["PyMC"], True: min(on_gpu)}
        chose_gpu = any(nodes for m, nodes in plan.order.items() if m != plan.execution.home)
        chosen = min(sides[chose_gpu], seconds["ape"])
        board.check(f"{case}: the verdict", chosen <= VERDICT_RATIO * min(sides.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), metavar="MODEL")
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 100])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    board = Scoreboard(needs_gpu=False)
    board.table("model", "PyMC, Numba", "ape", "ratio", "predicted", "verdict", "all on the GPU")
    for name in options.models:
        for scale in options.scales:
            compare(board, name, scale)
    board.finish()


if __name__ == "__main__":
    main()
