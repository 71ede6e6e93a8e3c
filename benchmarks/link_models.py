"""Link models against fresh measurements, at sizes that were not fitted.

python benchmarks/link_models.py [CLUSTER_FILE]

With no file it uses two MPI workers on this host, and the host's GPUs.
"""

import sys

import numpy as np

import ape
from ape.timings.campaign import Campaign
from ape.timings.curves import exactly
from ape.timings.links import measure_links, time_link
from ape.workers.pool import start_workers

TARGETS = {"mpi": 0.10, "togpu": 0.05, "fromgpu": 0.05}
HELD_OUT = 21


def held_out_sizes(link):
    """One size drawn from each equal part of the link's range, on a logarithmic scale."""
    fitted = {point.nbytes for point in link.points}
    edges = np.linspace(np.log2(min(fitted)), np.log2(max(fitted)), HELD_OUT + 1)
    drawn = 2 ** np.random.default_rng(0).uniform(edges[:-1], edges[1:])
    return sorted({int(nbytes) for nbytes in drawn} - fitted)


def errors(campaign, link):
    """Of the model, of one least-squares line, and of simply measuring each size again."""
    ends, sizes = (link.source, link.destination), held_out_sizes(link)
    fresh, again = (
        np.array([point.seconds for point in time_link(campaign, ends, exactly(sizes))])
        for _ in range(2)
    )
    line = np.polyfit(*zip(*((p.nbytes, p.seconds) for p in link.points), strict=True), 1)
    guesses = [link.seconds(nbytes) for nbytes in sizes], np.polyval(line, sizes), again
    return [abs(guess / fresh - 1) for guess in guesses]


def main(path=None):
    cluster = ape.Cluster.load(path) if path else ape.local_cluster(workers=2)
    missed = []
    with start_workers(cluster) as workers:
        campaign = Campaign(workers, fresh=True)
        print(*dict.fromkeys(m.hardware["name"] for m in campaign.machines.values()), sep=", ")
        print(
            "\n| link | points | model, median | model, worst | one line, median | repeat, median |"
        )
        print("| --- | --- | --- | --- | --- | --- |")
        for link in measure_links(campaign):
            name = f"{link.source} → {link.destination}"
            if link.reason:
                missed.append(f"{name}: {link.reason}")
            elif link.points:
                model, line, repeat = errors(campaign, link)
                figures = np.median(model), model.max(), np.median(line), np.median(repeat)
                print(f"| {name} | {len(link.points)} |", *(f"{x:.1%} |" for x in figures))
                if np.median(model) > TARGETS[link.type]:
                    missed.append(f"{name}: a median error of at most {TARGETS[link.type]:.0%}")
    print("\nMissed:" if missed else "\nEvery target was met.", *missed, sep="\n- ")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
