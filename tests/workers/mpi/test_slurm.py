"""ape under a real Slurm. `.ci/slurm` starts a private one, so no job goes to a site's."""

import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from tests.workers.processes import APE, TIMEOUT_SECONDS, assert_none_left, run

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("APE_TEST_SLURM" not in os.environ, reason="run it with .ci/slurm"),
]

GRAPH = """
import pytensor.tensor as pt
x = pt.dvector("x")
inputs, outputs, input_shapes = [x], [pt.exp(x).cumsum()], {x: (8,)}
"""
APE_TEXT = shlex.join(APE)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "graph.py").write_text(GRAPH)
    (tmp_path / "unlinked.toml").write_text(
        'links = []\n[machines.a]\naddress = "node1"\n[machines.b]\naddress = "node1"\n'
    )
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    assert_none_left()


def machines_in(path):
    return list(json.loads(path.read_text())["machines"])


def in_a_terminal(*words):
    outer, inner = pty.openpty()
    with os.fdopen(outer), os.fdopen(inner) as terminal:
        return subprocess.run(words, stdin=terminal, stdout=terminal, timeout=TIMEOUT_SECONDS)


def test_a_batch_script_starts_workers_of_its_own(folder):
    command = f"{APE_TEXT} run graph.py --workers 2 --pin Exp_1=worker2 -o run.json"
    done = run("sbatch", "--wait", "-n", 2, "-o", "log", "--wrap", command)
    assert done.returncode == 0, (folder / "log").read_text()
    timeline = json.loads((folder / "run.json").read_text())["timeline"]
    assert "local → worker2" in {span["lane"] for span in timeline}


def test_the_tasks_of_srun_are_the_workers(folder):
    done = run("srun", "-n", 2, "--mpi=pmi2", *APE, "profile", "graph.py", "-o", "profile.json")
    assert done.returncode == 0, done.stderr
    assert machines_in(folder / "profile.json") == ["local", "worker2"]


def test_tasks_that_mpi_cannot_join_are_explained():
    done = run("srun", "-n", 2, "--mpi=none", *APE, "links")
    assert done.returncode == 1
    assert "give srun the --mpi option" in done.stderr


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_an_interactive_shell_is_one_process_that_can_start_more(folder, mpi):
    # One write for the whole line, or the two ranks' lines could interleave.
    code = r"from ape.workers.mpi.position import position; print(end='%d %d\n' % position())"
    position = shlex.join([sys.executable, "-c", code])
    commands = [
        '[ "$SLURM_PROCID" = 0 ] || exit 0',
        "exec >log 2>&1",
        f"{APE_TEXT} profile graph.py -o alone.json",
        f"{APE_TEXT} profile graph.py --cluster unlinked.toml -o pair.json",
        f"mpiexec -launcher fork -n 2 {position} > mpiexec.txt",
        f"srun --overlap -n 2 --mpi={mpi} {position} > srun.txt",
    ]
    shell = ["bash", "-ec", "\n".join(commands)]
    done = in_a_terminal("srun", "-n2", f"--mpi={mpi}", "--pty", *shell)
    assert done.returncode == 0, (folder / "log").read_text()
    assert machines_in(folder / "alone.json") == ["local"]
    assert machines_in(folder / "pair.json") == ["a", "b"]
    for name in ("mpiexec.txt", "srun.txt"):
        assert sorted((folder / name).read_text().splitlines()) == ["0 2", "1 2"]
