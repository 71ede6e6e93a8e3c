"""Predicted beside measured times. Each prediction is made from the saved profile, before its run.

python benchmarks/prediction.py [GRAPH...] [--work 1 10] [--workers 2] [--save FOLDER]

A GRAPH is the name of a workload, by default each of them, or a graph file.
"""

import argparse
import dataclasses
import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import msgspec
from scoreboard import Scoreboard
from workloads import WORKLOADS

import ape
from ape.runtime.running import measure_run
from ape.timings.profiling import measure_profile
from ape.timings.session import ProfilingSession
from ape.workers.session import start_workers

MEDIAN, MEDIAN_OVER_MPI, WORST, FLOOR_SECONDS = 0.05, 0.10, 0.15, 50e-6


def graphs(names, works):
    for work in works:
        for name in names:
            if name in WORKLOADS:
                inputs, outputs, values = WORKLOADS[name](work)
                graph = ape.from_theano(inputs, outputs, input_values=values)
                yield dataclasses.replace(graph, name=f"{name} ×{work}")
            elif work == works[0]:
                yield ape.load_graph(name)


def plans(profile, count):
    able = {
        n: [m for m in profile.machines if not profile.cost(n, m).reason] for n in profile.nodes
    }
    yield "auto", ape.schedule(profile)
    if "local-gpu" in profile.machines:
        yield "all-CPU", ape.place(profile, dict.fromkeys(able, "local"))
        yield "all-GPU", ape.place(profile, {node: own[-1] for node, own in able.items()})
    for seed in range(count):
        choose = random.Random(seed).choice
        yield "random", ape.place(profile, {node: choose(own) for node, own in able.items()})


def from_loops(profile):
    """The same profile with each CPU node's time in a loop, and not in sequence."""
    costs = {
        key: msgspec.structs.replace(cost, seconds=cost.looped_seconds or cost.seconds)
        for key, cost in profile.record.costs["local"].items()
    }
    record = msgspec.structs.replace(profile.record, costs=profile.record.costs | {"local": costs})
    return ape.Profile(record)


def main(options, folder):
    board, errors = Scoreboard(needs_gpu=options.workers == 1), defaultdict(list)
    cluster = ape.local_cluster(options.workers)
    if options.workers > 1:
        cluster = ape.Cluster({n: cluster.machines[n] for n in cluster.cpus}, None, [cluster.cpus])
    kinds = ["auto", *(["all-CPU", "all-GPU"] if options.workers == 1 else [])]
    board.table("graph", *kinds, *["random"] * options.random)
    with start_workers(cluster) as workers:
        for graph in graphs(options.graphs or list(WORKLOADS), options.work):
            path, cells = folder / f"{graph.name}.profile.json", []
            ape.Profile(measure_profile(ProfilingSession(workers, graph.frontend), graph)).save(
                path
            )
            profile = ape.Profile.load(path)
            results = {}  # a small graph has few plans, and none is run twice
            for number, (kind, plan) in enumerate(plans(profile, options.random)):
                key = tuple(plan.order.items())
                result = results[key] = results.get(key) or measure_run(workers, graph, plan)[1]
                wrong = result.mismatches
                result.save(folder / f"{graph.name}.run{number}.json")
                error = plan.makespan / result.seconds - 1
                alone = options.workers > 1 and not plan.transfers  # it ran without MPI
                errors[f"{kind}, on one worker" if alone else kind].append(error)
                missed = abs(error) > WORST and abs(error) * result.seconds > FLOOR_SECONDS
                cell = f"{result.seconds * 1e3:.3g} {error:+.0%}"
                cells.append(f"**{cell}**" if missed else cell)
                board.check(f"{graph.name}, {kind}: the outputs match", not wrong)
                board.check(
                    f"{graph.name}, {kind}: {error:+.0%}", not missed or options.workers > 1
                )
                if kind == "all-CPU":
                    looped = ape.place(from_loops(profile), plan.placement).makespan
                    errors["all-CPU, from loops"].append(looped / result.seconds - 1)
            board.row(graph.name, *cells)
    print("\nEach cell has the measured ms, and the prediction's error.")
    board.table("placement", "runs", "median error", "worst")
    if options.workers > 1:
        errors = {"all over MPI": [*errors["auto"], *errors["random"]], **errors}
    for kind, own in errors.items():
        if not own:
            continue
        median = statistics.median(map(abs, own))
        board.row(kind, len(own), f"{median:.1%}", f"{max(own, key=abs):+.0%}")
        most = MEDIAN if options.workers == 1 else MEDIAN_OVER_MPI
        board.check(f"{kind}: median error {median:.1%}", median <= most or "loops" in kind)
    board.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*")
    parser.add_argument("--work", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--random", type=int, default=5, help="how many random placements")
    parser.add_argument("--workers", type=int, default=1, help="several use MPI, and no GPU")
    parser.add_argument("--save", type=Path, help="keep the profiles and runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.save or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(options, folder)
