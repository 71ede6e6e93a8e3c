"""How often `ape compare --fail-over 5%` fails on a CPU, for one graph and for changes to it.

OPENBLAS_NUM_THREADS=1 python benchmarks/compare_gate.py      # each profile is a new process
"""

import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from scoreboard import Scoreboard

import ape

FOLDERS, REPEATS = 3, 3
# The rounds of work in the added node, and how many such nodes there are.
VERSIONS = {
    "old": (2, 1),
    "unchanged": (2, 1),
    "50% slower": (3, 1),
    "3 times slower": (6, 1),
    "repeated 10 times": (2, 10),
}
# Failures, between folders.
TARGETS = {"unchanged": 0, "3 times slower": FOLDERS**2, "repeated 10 times": FOLDERS**2}
GRAPH = """
import os, numpy as np, pytensor.tensor as pt
from pytensor.graph.op import Op
from ape.examples.kalman import *

class RepeatedTanh(Op):
    __props__, itypes, otypes = (), [pt.dmatrix], [pt.dmatrix]

    def perform(self, node, inputs, outputs):
        for _ in range(int(os.environ["ROUNDS"])):
            outputs[0][0] = np.tanh(inputs[0])

outputs = list(outputs)
for _ in range(int(os.environ["NODES"])):
    outputs.append(RepeatedTanh()(outputs[-1]))
"""


def take_profiles(root):
    """Profile the kinds in turn, so that a change in the host's speed favours none."""
    (root / "graph.py").write_text(GRAPH)
    for folder, repeat, kind in product(range(FOLDERS), range(REPEATS), VERSIONS):
        path = root / kind / str(folder) / f"{repeat}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "ape", "profile", root / "graph.py", "--fresh", "-o", path]
        settings = dict(zip(("ROUNDS", "NODES"), map(str, VERSIONS[kind]), strict=True))
        environment = os.environ | settings | {"APE_CACHE_DIR": str(root / "cache")}
        subprocess.run(command, env=environment, check=True, capture_output=True)


def failures(root, kind, pattern):
    old, new = ((root / name).glob(pattern) for name in ("old", kind))
    failed = [bool(ape.compare(*pair).failures("5%")) for pair in product(old, new)]
    return sum(failed), len(failed)


if __name__ == "__main__":
    board = Scoreboard(needs_gpu=False)
    with tempfile.TemporaryDirectory() as folder:
        take_profiles(root := Path(folder))
        board.table("one node of kalman", "single profiles failed", f"folders of {REPEATS} failed")
        for kind in list(VERSIONS)[1:]:
            single, (failed, count) = (failures(root, kind, glob) for glob in ("*/*.json", "*"))
            board.row(kind, "{} of {}".format(*single), f"{failed} of {count}")
            if kind in TARGETS:
                board.check(f"{failed} of {count} {kind} folders failed", failed == TARGETS[kind])
    board.finish()
