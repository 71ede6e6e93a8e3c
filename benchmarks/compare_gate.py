"""How often `ape compare --fail-over 5%` fails on a CPU, with and without a node that is slower.

OPENBLAS_NUM_THREADS=1 python benchmarks/compare_gate.py      # each profile is a new process
"""

import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

from scoreboard import Scoreboard

from ape.costs.comparing.comparison import compare
from ape.costs.comparing.repeats import load_best

FOLDERS, REPEATS = 3, 3
ROUNDS = {"old": 2, "unchanged": 2, "50% slower": 3, "3 times slower": 6}
TARGETS = {"unchanged": 0, "3 times slower": FOLDERS**2}  # of failures, between folders
GRAPH = """
import os, numpy as np, pytensor.tensor as pt
from pytensor.graph.op import Op
from ape.examples.kalman import *

class RepeatedTanh(Op):
    __props__, itypes, otypes = (), [pt.dmatrix], [pt.dmatrix]

    def perform(self, node, inputs, outputs):
        for _ in range(int(os.environ["ROUNDS"])):
            outputs[0][0] = np.tanh(inputs[0])

outputs = [*outputs, RepeatedTanh()(outputs[-1])]
"""


def take_profiles(root):
    """Profile the kinds in turn, so that a change in the host's speed favours none."""
    (root / "graph.py").write_text(GRAPH)
    for folder, repeat, (kind, rounds) in product(range(FOLDERS), range(REPEATS), ROUNDS.items()):
        path = root / kind / str(folder) / f"{repeat}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "ape", "profile", root / "graph.py", "--fresh", "-o", path]
        environment = os.environ | {"ROUNDS": str(rounds), "APE_CACHE_DIR": str(root / "cache")}
        subprocess.run(command, env=environment, check=True, capture_output=True)


def failures(root, kind, pattern):
    old, new = (map(load_best, (root / name).glob(pattern)) for name in ("old", kind))
    failed = [bool(compare(*pair).regressions(0.05)) for pair in product(old, new)]
    return sum(failed), len(failed)


if __name__ == "__main__":
    board = Scoreboard(needs_gpu=False)
    with tempfile.TemporaryDirectory() as folder:
        take_profiles(root := Path(folder))
        board.table("one node of kalman", "single profiles failed", f"folders of {REPEATS} failed")
        for kind in list(ROUNDS)[1:]:
            single, (failed, count) = (failures(root, kind, glob) for glob in ("*/*.json", "*"))
            board.row(kind, "{} of {}".format(*single), f"{failed} of {count}")
            if kind in TARGETS:
                board.check(f"{failed} of {count} {kind} folders failed", failed == TARGETS[kind])
    board.finish()
