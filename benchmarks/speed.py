"""`auto` against PyTensor's JAX and Numba back ends, with host arrays in and out.

python benchmarks/speed.py [GRAPH...]

Each back end has a process of its own and empty caches. The clock for the first result starts
once the graph is built. Numba's slow compilations run side by side, and all else one at a time.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from scoreboard import Scoreboard

GRAPHS = ["dot", "kalman", "matrix_chain", "mlp_grad", "attention", "gp_logp", "hier_logp"]
BOTH_CAN_RUN = {"dot", "kalman", "matrix_chain", "mlp_grad", "hier_logp"}
PEERS = ("JAX", "NUMBA")
TIMING_SECONDS = 0.7


def compiled(backend, inputs, outputs, values, folder):
    if backend in PEERS:
        import pytensor

        return pytensor.function(inputs, outputs, mode=backend)
    import ape

    graph, path = ape.from_theano(inputs, outputs, input_values=values), folder / "profile.json"
    if backend == "cold":
        ape.profile(graph).save(path)
    return ape.function(graph, ape.schedule(ape.Profile.load(path)))


def run_child(backend, name, folder):
    """Print the time to the first result, wait for a line of input, and print a call's time."""
    from workloads import WORKLOADS

    inputs, outputs, values = WORKLOADS[name]()
    start = perf_counter()
    function = compiled(backend, inputs, outputs, values, Path(folder))

    def seconds():
        begun = perf_counter()
        for output in function(*values.values()):
            np.asarray(output)
        return perf_counter() - begun

    seconds()
    print(perf_counter() - start, flush=True)
    if sys.stdin.readline():
        times, deadline = [], perf_counter() + TIMING_SECONDS
        while perf_counter() < deadline or len(times) < 9:
            times.append(seconds())
        print(statistics.median(times[len(times) // 3 :]), flush=True)


def start(backend, name, folder):
    own = folder / name / (backend if backend in PEERS else "ape")
    own.mkdir(parents=True, exist_ok=True)
    variables = {
        "APE_CACHE_DIR": str(own),
        "PYTENSOR_FLAGS": f"base_compiledir={own}",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    return subprocess.Popen(
        [sys.executable, __file__, "--child", backend, name, own],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if backend in PEERS else None,
        text=True,
    )


def first_result_seconds(child):
    return json.loads(child.stdout.readline() or "null")


def steady_seconds(child):
    return json.loads(child.communicate("go\n")[0] or "null")


def main(names, folder):
    board, firsts, calls = Scoreboard(), {}, {}
    children = {name: start("NUMBA", name, folder) for name in names}
    firsts |= {("NUMBA", name): first_result_seconds(child) for name, child in children.items()}
    calls |= {("NUMBA", name): steady_seconds(child) for name, child in children.items()}
    headings = ("JAX", "Numba", "ape", "ape from a saved profile", "lead")
    print("ms a call (s to the first result)")
    board.table("graph", *headings)
    leads = {}
    for name in names:
        for backend in ("JAX", "cold", "saved"):
            child = start(backend, name, folder)
            firsts[backend, name], calls[backend, name] = (
                first_result_seconds(child),
                steady_seconds(child),
            )
        working_peers = [peer for peer in PEERS if calls[peer, name]]
        leads[name] = min(calls[peer, name] for peer in working_peers) / calls["cold", name]
        cells = [
            f"{calls[each, name] * 1e3:.3g} ({firsts[each, name]:.1f})"
            if calls[each, name]
            else "fails"
            for each in (*PEERS, "cold", "saved")
        ]
        board.row(name, *cells, f"{leads[name]:.2f}")
        board.check(f"{name}: no slower than the better peer", leads[name] >= 1)
        quickest_first = min(firsts[peer, name] for peer in working_peers)
        board.check(f"{name}: first result, with profiling", firsts["cold", name] < quickest_first)
        board.check(f"{name}: first result, from a profile", firsts["saved", name] < quickest_first)
    if shared := [lead for name, lead in leads.items() if name in BOTH_CAN_RUN]:
        mean = statistics.geometric_mean(shared)
        print(f"\nGeometric mean over the {len(shared)} that both peers can run: {mean:.2f}")
        board.check("2 times the better peer, in geometric mean", mean >= 2)
    board.finish()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_child(*sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1:] or GRAPHS, Path(scratch))
