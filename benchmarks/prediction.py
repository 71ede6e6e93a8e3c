"""Predicted beside measured times. Each prediction is made from the saved profile, before its run.

python benchmarks/prediction.py [GRAPH...] [--work 1 10] [--workers 2] [--save FOLDER]

A GRAPH is the seed of a generated graph, the name of a workload, or a graph file. The default is
each workload, and seeds that the simulator was not developed on.
"""

import argparse
import dataclasses
import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from generated import generated_graph, random_placement
from msgspec.structs import replace
from scoreboard import Scoreboard
from workloads import WORKLOADS

import ape
from ape.runtime.checking import expected_outputs
from ape.runtime.running import measure_run
from ape.timings.profiling import measure_profile
from ape.timings.session import ProfilingSession
from ape.workers.session import start_workers

FRESH_SEEDS = range(100, 108)  # the simulator was developed on those below 100
MEDIAN, NINE_IN_TEN, COVERAGE, HALF_WIDTH = 0.04, 0.12, 0.8, 0.1
MEDIAN_OVER_MPI = 0.1


class Run(NamedTuple):
    plan: ape.Plan
    seconds: float

    @property
    def error(self):
        return self.plan.makespan / self.seconds - 1

    @property
    def is_inside(self):
        return self.plan.interval[0] <= self.seconds <= self.plan.interval[1]

    @property
    def half_width(self):
        return (self.plan.interval[1] - self.plan.interval[0]) / 2 / self.plan.makespan


def graphs(names, works):
    for name in names:
        if name.isdigit():
            yield generated_graph(int(name))
        elif name not in WORKLOADS:
            yield ape.load_graph(name)
        for work in works if name in WORKLOADS else ():
            inputs, outputs, values = WORKLOADS[name](work)
            graph = ape.from_theano(inputs, outputs, input_values=values)
            yield dataclasses.replace(graph, name=f"{name} ×{work}")


def plans(profile, count):
    yield "auto", ape.schedule(profile)
    if "local-gpu" in profile.machines:
        cannot = {node for node in profile.nodes if profile.cost(node, "local-gpu").reason}
        on_gpu = {node: "local" if node in cannot else "local-gpu" for node in profile.nodes}
        yield "all-CPU", ape.place(profile, dict.fromkeys(profile.nodes, "local"))
        yield "all-GPU", ape.place(profile, on_gpu)
    for seed in range(count):
        yield "random", ape.place(profile, random_placement(profile, seed))


def ablations(record):
    """The profile with its context terms taken out, one more each time."""
    record = replace(record, contexts={})
    yield "without the probes", record
    overheads = {name: replace(own, chill=()) for name, own in record.overheads.items()}
    record = replace(record, overheads=overheads)
    yield "or the cold-cache curves", record
    looped = {
        key: replace(cost, seconds=cost.looped_seconds or cost.seconds)
        for key, cost in record.costs[record.home].items()
    }
    yield "or CPU times in sequence", replace(record, costs=record.costs | {record.home: looped})


def repriced(run, record):
    execution = run.plan.execution
    order, replay = execution.sequence, execution.replay
    return Run(
        ape.place(ape.Profile(record), run.plan.placement, order, replay=replay), run.seconds
    )


def run_plans(board, workers, graph, folder, count):
    """The profile, each kind of plan with its run, and how much one run differs when repeated."""
    path = folder / f"{graph.name}.profile.json"
    ape.Profile(measure_profile(ProfilingSession(workers, graph.frontend), graph)).save(path)
    profile = ape.Profile.load(path)
    chosen = list(plans(profile, count))
    expected = expected_outputs(graph, "numpy", workers.of(profile.home))

    def run(plan, name):
        outputs, record = measure_run(workers, graph, plan, check=False)
        record.save(folder / f"{graph.name}.{name}.json")
        wrong = list(expected.mismatches(graph, outputs))
        board.check(f"{graph.name}: the outputs match ({wrong})", not wrong)
        return Run(plan, record.seconds)

    runs = {}  # a small graph has few plans, and none is run twice
    for number, (_, plan) in enumerate(chosen):
        if (key := tuple(plan.order.items())) not in runs:
            runs[key] = run(plan, f"run{number}")
    found = [(kind, runs[tuple(plan.order.items())]) for kind, plan in chosen]
    _, repeated = random.Random(graph.name).choice(found)
    return profile, found, abs(run(repeated.plan, "again").seconds / repeated.seconds - 1)


def score(board, name, runs):
    errors = sorted(abs(run.error) for run in runs)
    figures = (
        statistics.median(errors),
        errors[-(len(errors) // 10) - 1],
        statistics.fmean(run.is_inside for run in runs),
        statistics.median(run.half_width for run in runs),
    )
    worst = max((run.error for run in runs), key=abs)
    board.row(name, len(runs), *(f"{figure:.1%}" for figure in figures), f"{worst:+.0%}")
    return figures


def main(options, folder):
    board, cluster = Scoreboard(needs_gpu=options.workers == 1), ape.local_cluster(options.workers)
    if over_mpi := options.workers > 1:
        cluster = ape.Cluster({n: cluster.machines[n] for n in cluster.cpus}, None, [cluster.cpus])
    kinds = ["auto", *([] if over_mpi else ["all-CPU", "all-GPU"]), *["random"] * options.random]
    board.table("graph", *kinds)
    by_kind, ablated, distinct, repeats = defaultdict(list), defaultdict(list), [], []
    names = options.graphs or [*WORKLOADS, *map(str, FRESH_SEEDS)]
    with start_workers(cluster) as workers:
        for graph in graphs(names, options.work):
            profile, runs, repeat = run_plans(board, workers, graph, folder, options.random)
            repeats.append(repeat)
            board.row(graph.name, *(f"{r.seconds * 1e3:.3g} {r.error:+.0%}" for _, r in runs))
            runs = [(kind, run) for kind, run in runs if run.plan.transfers or not over_mpi]
            for kind, run in runs:
                by_kind[kind].append(run)
            once = {id(run): run for _, run in runs}.values()
            distinct += once
            for name, record in ablations(profile.record):
                ablated[name] += (repriced(run, record) for run in once)
    print("\nEach cell has the measured ms, and the prediction's error.")
    board.table("plans", "runs", "median error", "nine in ten", "inside", "half-width", "worst")
    for kind, runs in by_kind.items():
        score(board, kind, runs)
    median, most, inside, half_width = score(board, "all distinct", distinct)
    for name, runs in ablated.items():
        score(board, name, runs)
    print(f"\nTwo runs of one plan differ by {statistics.median(repeats):.1%} (median).")
    board.check(f"median error {median:.1%}", median <= (MEDIAN_OVER_MPI if over_mpi else MEDIAN))
    if not over_mpi:
        board.check(f"nine in ten within {most:.1%}", most <= NINE_IN_TEN)
        board.check(f"{inside:.0%} inside their intervals", inside >= COVERAGE)
        board.check(f"median half-width {half_width:.1%}", half_width <= HALF_WIDTH)
    board.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*")
    parser.add_argument("--work", type=int, nargs="+", default=[1])
    parser.add_argument("--random", type=int, default=3, help="how many random placements")
    parser.add_argument("--workers", type=int, default=1, help="several use MPI, and no GPU")
    parser.add_argument("--save", type=Path, help="keep the profiles and runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.save or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(options, folder)
