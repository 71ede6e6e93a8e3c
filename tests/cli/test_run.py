import json

import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from ape.workers.mpi.launcher import find_launcher
from tests.workers.processes import script

GRAPH = """
import pytensor.tensor as pt
x = pt.dvector("x")
inputs, outputs, input_shapes = [x], [pt.exp(x)[::2].cumsum()], {x: (%d,)}
"""
FICKLE = """
import time
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.op import Op

class Clock(Op):
    itypes = otypes = [pt.dvector]

    def perform(self, node, args, cells):
        cells[0][0] = args[0] * (time.perf_counter_ns() % 9973)

x = pt.dvector("x")
inputs, outputs, input_values = [x], [Clock()(x)], {x: [1.0]}
"""


def ape_(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_profile_schedule_and_run_one_after_another(tmp_path):
    graph, other = tmp_path / "graph.py", tmp_path / "other.py"
    graph.write_text(GRAPH % 8)
    other.write_text(GRAPH % 9)
    profile, plan, run, trace = (
        tmp_path / f"{n}.json" for n in ("profile", "plan", "run", "trace")
    )
    assert ape_("profile", graph, "-o", profile).exit_code == 0
    planned = ape_("schedule", profile, "--memory", "local = 1 mb", "-o", plan)
    assert "all on local" in planned.stdout
    assert "capped at 8 B" in ape_("schedule", profile, "--memory", "local=8").stderr
    assert "NODE=MACHINE" in ape_("schedule", profile, "--pin", "Exp_1").stderr

    done = ape_("run", graph, "--plan", plan, "-o", run, "--trace", trace, "--json")
    summary = json.loads(done.stdout)
    assert summary["outputs_match"]
    assert summary["checked_against"] == "the graph's own library"
    assert summary["predicted_seconds"] == json.loads(plan.read_text())["execution"]["seconds"]
    assert summary["samples"] == json.loads(run.read_text())["samples"]
    assert json.loads(trace.read_text())["traceEvents"]

    for arguments, cause in [
        ((other, "--plan", plan), "other shapes"),
        ((graph, "--plan", plan, "--eager"), "no options for making a plan"),
        ((graph, "--plan", plan, "-o", plan), "overwrite the plan"),
    ]:
        refused = ape_("run", *arguments)
        assert (refused.exit_code, cause in refused.stderr) == (2, True)


def test_a_node_that_exits_while_it_is_profiled_is_a_failure_and_not_bad_input(tmp_path):
    (tmp_path / "exits.py").write_text(FICKLE.replace("cells[0][0] =", "raise SystemExit #"))
    done = ape_("run", tmp_path / "exits.py")
    assert (done.exit_code, "the worker exited with status 0" in done.stderr) == (1, True)


def test_a_mismatch_is_a_failure(tmp_path):
    (tmp_path / "fickle.py").write_text(FICKLE)
    done = ape_("run", tmp_path / "fickle.py")
    assert done.exit_code == 1
    assert "predicted" in done.stdout
    assert "differs from that of the graph's own library" in done.stderr


@pytest.mark.mpi
def test_profiling_and_running_share_one_launch(tmp_path):
    (tmp_path / "graph.py").write_text(GRAPH % 8)
    log, real = tmp_path / "log", find_launcher().path
    launcher = script(tmp_path / "mpiexec", f'echo "$1" >> {log}; exec {real} "$@"')
    machines = "".join(f'[machines.{name}]\naddress = "localhost"\n' for name in "ab")
    (tmp_path / "two.toml").write_text(f'{machines}[mpi]\nlauncher = "{launcher}"\n')
    done = ape_(
        "run", tmp_path / "graph.py", "--cluster", tmp_path / "two.toml", "--pin", "Exp_1=b"
    )
    assert "The outputs match those of the graph's own library." in done.stdout, done.output
    assert log.read_text().split() == ["--version", "--bind-to"]


@pytest.mark.gpu
def test_a_run_on_a_gpu_can_be_saved_and_reported(tmp_path):
    profile, run, page = tmp_path / "profile.json", tmp_path / "run.json", tmp_path / "page.html"
    done = ape_("run", "kalman", "--pin", "Dot_1=local-gpu", "--replay", "-o", run)
    assert done.exit_code == 0, done.output
    assert "replayed as CUDA graphs" in done.stdout
    assert ape_("profile", "kalman", "-o", profile).exit_code == 0
    overheads = ape.Profile.load(profile).record.overheads["local-gpu"]
    assert overheads.launch_seconds > 0
    assert ape.Profile.load(profile).record.contexts["local-gpu"].all_gpu.seconds["upload"]
    assert ape_("report", profile, "--run", run, "-o", page).exit_code == 0
    assert "local-gpu" in page.read_text()
