"""Link models against fresh measurements, at sizes that were not fitted.

python benchmarks/link_models.py [CLUSTER_FILE]

With no file it uses two MPI workers on this host, and the host's GPUs.
"""

import sys

import numpy as np

import ape
from ape.timings.links.measuring import measure_links, time_link
from ape.timings.links.sizes import exactly
from ape.timings.session import ProfilingSession
from ape.workers.session import start_workers

TARGETS = {"mpi": 0.10, "togpu": 0.05, "fromgpu": 0.05}
HELD_OUT = 21
HEADINGS = ("model", "one fitted line", "drift alone", "interpolation alone")


def held_out_sizes(link):
    """One size drawn from each equal part of the link's range, on a logarithmic scale."""
    fitted = {point.nbytes for point in link.points}
    edges = np.linspace(np.log2(min(fitted)), np.log2(max(fitted)), HELD_OUT + 1)
    drawn = 2 ** np.random.default_rng(0).uniform(edges[:-1], edges[1:])
    return sorted({int(nbytes) for nbytes in drawn} - fitted)


def errors(session, link):
    """Relative errors at each held-out size, in the order of HEADINGS.

    A host's speed changes between fitting and checking. So the fitted sizes are measured again
    among the others, to show how much of the error is that drift and how much is interpolation.
    """
    fitted, sizes = [point.nbytes for point in link.points], held_out_sizes(link)
    everything = exactly(sorted(fitted + sizes))
    now = {
        p.nbytes: p.seconds for p in time_link(session, (link.source, link.destination), everything)
    }

    def off(guesses, at):
        return abs(np.array(guesses) / [now[nbytes] for nbytes in at] - 1)

    then = [point.seconds for point in link.points]
    return (
        off([link.seconds(nbytes) for nbytes in sizes], sizes),
        off(np.polyval(np.polyfit(fitted, then, 1), sizes), sizes),
        off(then, fitted),
        off(np.interp(sizes, fitted, [now[nbytes] for nbytes in fitted]), sizes),
    )


def main(path=None):
    cluster = ape.Cluster.load(path) if path else ape.local_cluster(workers=2)
    missed = []
    with start_workers(cluster) as workers:
        session = ProfilingSession(workers, fresh=True)
        print(*dict.fromkeys(m.hardware["name"] for m in session.machines.values()), sep=", ")
        print("\nMedian errors\n\n| link | points |", *(f"{heading} |" for heading in HEADINGS))
        print("| --- " * (2 + len(HEADINGS)) + "|")
        for link in measure_links(session):
            name = f"{link.source} → {link.destination}"
            if link.reason:
                missed.append(f"{name}: {link.reason}")
            elif link.points:
                medians = [np.median(each) for each in errors(session, link)]
                print(f"| {name} | {len(link.points)} |", *(f"{x:.1%} |" for x in medians))
                if medians[0] > TARGETS[link.type]:
                    missed.append(f"{name}: a median error of at most {TARGETS[link.type]:.0%}")
    print("\nMissed:" if missed else "\nEvery target was met.", *missed, sep="\n- ")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
