"""Whether `--benchmark-compare-fail=median:3%` tells a 10 µs kernel from one that is 5% slower.

python benchmarks/regression_gate.py        # each trial is a new pytest process
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scoreboard import Scoreboard

TRIALS = 20
TEST = """
import os, apecore
from apecore.native import cuda

def test_spin(device_benchmark):
    cycles = int(os.environ["CYCLES"])
    device_benchmark(lambda: cuda.launch_spin(cycles, apecore.current_stream().handle))
"""
# Found in a process of its own, so that none but the trial is using the GPU.
CYCLES = """
import numpy, apecore
from apecore.native import cuda
cycles = [10_000, 30_000]
spin = lambda count: lambda: cuda.launch_spin(count, apecore.current_stream().handle)
seconds = [apecore.measure(spin(count)).seconds for count in cycles]
print(*numpy.polyval(numpy.polyfit(seconds, cycles, 1), [10e-6, 10.5e-6]).astype(int))
"""


def run_pytest(folder, cycles, *options):
    plugins = ["-p", "pytest_benchmark.plugin", "-p", "ape.pytest_plugin"]
    environment = os.environ | {"CYCLES": cycles, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *options]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    regressed = "Performance has regressed" in done.stdout + done.stderr
    assert (done.returncode != 0) == regressed, done.stdout + done.stderr
    return regressed


if __name__ == "__main__":
    board = Scoreboard()
    usual, slower = subprocess.check_output([sys.executable, "-c", CYCLES], text=True).split()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_spin.py").write_text(TEST)
        # Describing the CPU takes pytest-benchmark seconds, and plays no part here.
        Path(folder, "conftest.py").write_text(
            "def pytest_benchmark_generate_machine_info(): return {}"
        )
        run_pytest(folder, usual, "--benchmark-save=base")
        board.table("kernel", f"failed, of {TRIALS}")
        for name, cycles, expected in (("unchanged", usual, 0), ("5% slower", slower, TRIALS)):
            compare = ("--benchmark-compare", "--benchmark-compare-fail=median:3%")
            failures = sum(run_pytest(folder, cycles, *compare) for _ in range(TRIALS))
            board.row(name, failures)
            board.check(f"the {name} kernel failed {failures} times", failures == expected)
    board.finish()
