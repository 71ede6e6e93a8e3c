"""How long ape takes to start, and to load a large profile. Each is the least of several runs."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scoreboard import Scoreboard

import ape
from ape.costs.formats.profile_file import FORMAT, VERSION, ProfileRecord
from ape.costs.records import Cost, MachineRecord
from ape.graph.record import GraphRecord, NodeRecord, ValueRecord

RUNS = 7
NODES = 100_000
LOAD = "import sys, ape; ape.Profile.load(sys.argv[1])"


def large_profile(signatures):
    """A chain on a CPU and a GPU. Its costs are made up: only the file's size matters."""
    names = ["x", *(f"Elemwise_{index}" for index in range(NODES))]
    nodes = tuple(
        NodeRecord(name, "Add", f"{index % signatures:032x}", (names[index], "x"), (name,))
        for index, name in enumerate(names[1:])
    )
    cost = Cost(seconds=1e-3 / 7, spread_seconds=1e-5 / 7, samples=20, method="host clock")
    machines = {
        "a": MachineRecord(type="cpu", hardware={}, versions={}),
        "a-gpu": MachineRecord(type="gpu", host="a", hardware={}, versions={}),
    }
    values = dict.fromkeys(names, ValueRecord("float32", (1000, 1000), 4_000_000))
    record = ProfileRecord(
        format=FORMAT,
        version=VERSION,
        created="2026-01-01T00:00:00+00:00",
        cpu_runner="numpy",
        cache_mode="hot",
        home="a",
        graph=GraphRecord(
            name="chain",
            rewritten=True,
            inputs=("x",),
            outputs=(names[-1],),
            values=values,
            nodes=nodes,
        ),
        machines=machines,
        costs={machine: {node.signature: cost for node in nodes} for machine in machines},
        links=(),
    )
    return ape.Profile(record)


def least_seconds(*arguments):
    """The least time that a whole Python process takes, its own start included."""

    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    return min(once() for _ in range(RUNS))


def main():
    board = Scoreboard(needs_gpu=False)
    board.table("a new process that does", "seconds", "target")

    def measure(what, target, *arguments):
        seconds = least_seconds(*arguments)
        board.row(what, f"{seconds:.3f}", target)
        board.check(f"{what} in under {target} s", seconds < target)

    measure("`import ape`", 0.15, "-c", "import ape")
    measure("`ape --help`", 0.4, "-m", "ape", "--help")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "profile.json")
        for signatures in (1000, NODES):
            large_profile(signatures).save(path)
            size = f"{NODES:,} nodes, {signatures:,} distinct ({path.stat().st_size / 1e6:.0f} MB)"
            measure(f"`Profile.load` of {size}", 2, "-c", LOAD, path)
    board.finish()


if __name__ == "__main__":
    main()
