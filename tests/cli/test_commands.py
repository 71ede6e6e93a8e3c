import json
import os
import signal
import subprocess
import time
from pathlib import Path

import msgspec
import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from tests.costs.test_profile import SAMPLE
from tests.workers.processes import APE, TIMEOUT_SECONDS, assert_none_left, run, wait_for

VECTOR = "import pytensor.tensor as pt\nx = pt.dvector('x')\ninputs, outputs = [x], [pt.exp(x)]\n"

# exp(x) is measured first. The op after it does what the file `order` says, if there is one.
WAYWARD = """
import os, pathlib, time
import pytensor.tensor as pt
from pytensor.graph.op import Op

FOLDER = pathlib.Path(__file__).parent
print("loading")

class Wayward(Op):
    __props__, itypes, otypes = (), [pt.dvector], [pt.dvector]

    def perform(self, node, inputs, outputs):
        print("working")
        if (FOLDER / "order").exists():
            (FOLDER / "begun").touch()
            exec((FOLDER / "order").read_text(), {"os": os, "time": time})
        outputs[0][0] = inputs[0].copy()

x = pt.dvector("x")
inputs, outputs, input_shapes = [x], [Wayward()(pt.exp(x))], {x: (10,)}
"""


def invoke(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def wayward(tmp_path):
    (tmp_path / "graph.py").write_text(WAYWARD)
    (tmp_path / "two.toml").write_text(
        'groups = [["a", "b"]]\nlinks = []\n'
        '[machines]\na.address = "localhost"\nb.address = "localhost"'
    )
    return [*APE, "profile", tmp_path / "graph.py", "--as-written", "--json"]


@pytest.mark.parametrize(
    ("words", "ignored"),
    [
        (["schedule", "--limit", "5"], "the time limit"),
        (["schedule", "--method", "heft", "--seed", "1"], "the seed"),
        (["schedule", "--seed", "1"], None),
        (["show", "--json", "--top", "1"], "--top"),
        (["show", "--json", "--depth", "1"], "--top, --by and --depth"),
        (["show", "--json"], None),
    ],
)
def test_an_option_that_has_no_effect_is_warned_of(words, ignored):
    result = invoke(*words, SAMPLE)
    assert result.exit_code == 0
    assert f"ape ignores {ignored}" in result.stderr if ignored else "ignores" not in result.stderr


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("missing.py", None, "there is no graph file"),
        ("g.py", "x = 1\ny = x / 0\n", "line 2: ZeroDivisionError"),
        ("g.py", VECTOR, "x has no shape"),
        ("g.py", VECTOR + "input_shapes = {x: (3, 3)}", "has 1 dimensions"),
        ("g.py", VECTOR + "input_shapes = {x: (10**13,)}", "too large for memory"),
        ("p.json", SAMPLE.read_text()[:500], "truncated"),
        ("p.json", SAMPLE.read_text().replace('"version": 1', '"version": 2'), "a newer ape"),
    ],
    ids=["missing", "exception", "no shape", "wrong shape", "too large", "truncated", "newer"],
)
def test_bad_input_is_a_short_message_and_status_2(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    (tmp_path / "out.json").write_text("precious")
    result = invoke("profile", tmp_path / name, "-o", tmp_path / "out.json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 2
    assert (tmp_path / "out.json").read_text() == "precious"
    assert_none_left()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["links", "--cluster", "hosts", "--workers", "2"], "not both"),
        (["links", "--cluster", "nowhere"], "can't read nowhere"),
        (["links", "--timeout", "0"], "timeout must be"),
        (["profile", "dot", "-o", "no/p.json"], "there is no folder"),
        (["profile", "dot", "--cluster", "hosts", "-o", "hosts"], "overwrite the cluster file"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts").write_text("localhost")
    result = invoke(*words)
    assert result.exit_code == 2
    assert message in result.stderr


def test_profile_prints_a_table_and_saves_what_show_prints(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    done = run(*APE, "profile", "kalman", "-o", tmp_path / "p.json")
    assert done.returncode == 0, done.stderr
    assert "500×500, 500×500 → 500×500" in done.stdout
    assert invoke("show", tmp_path / "p.json").stdout == done.stdout


@pytest.mark.mpi
def test_devices_shows_mpi():
    inventory = json.loads(invoke("devices", "--json").stdout)
    assert inventory["mpi"]["library"].split()[0] in inventory["mpi"]["launcher"]
    assert "MPI" not in inventory["missing"]


def test_devices_gives_a_hint_for_a_missing_mpi(tmp_path, monkeypatch):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('not installed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    [line] = [line for line in invoke("devices").stdout.splitlines() if line.startswith("no MPI")]
    assert "pip install" in line


def test_a_crash_is_status_1_and_the_rest_is_still_reported(wayward, tmp_path):
    (tmp_path / "order").write_text("os.abort()")
    done = run(*wayward, "-o", tmp_path / "p.json")
    assert done.returncode == 1
    assert "Wayward_1 has no time on local" in done.stderr
    printed = json.loads(done.stdout)
    assert printed.pop("estimates")[-1]["seconds"] is None
    assert printed == json.loads((tmp_path / "p.json").read_text())
    assert ape.Profile.load(tmp_path / "p.json").cost("Exp_1", "local").samples


def stopped_midway(command, folder, how):
    (folder / "order").write_text("time.sleep(600)")
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` would ignore it
    ) as ape:
        try:
            wait_for((folder / "begun").exists)
            time.sleep(2)  # word of the node reaches the parent through two more processes
        finally:
            ape.send_signal(how)
        _, complaint = ape.communicate(timeout=TIMEOUT_SECONDS)
    assert_none_left()
    return ape.returncode, complaint


@pytest.mark.mpi
def test_ctrl_c_says_where_and_running_again_resumes(wayward, tmp_path):
    command = [*wayward, "--cluster", tmp_path / "two.toml"]
    status, complaint = stopped_midway(command, tmp_path, signal.SIGINT)
    assert (status, complaint) == (130, "loading\ninterrupted while measuring Wayward_1 on a\n")
    (tmp_path / "order").unlink()
    kept = b"".join(
        f.read_bytes() for f in Path(os.environ["APE_CACHE_DIR"]).rglob("*") if f.is_file()
    )
    run(*command, "-o", tmp_path / "p.json", check=True)
    profile = ape.Profile.load(tmp_path / "p.json")
    # Only the loop's time is recalled: nodes are timed in sequence once all have been through one.
    assert b":%s" % msgspec.json.encode(profile.cost("Exp_1", "a").looped_seconds) in kept
    assert profile.cost("Wayward_1", "a").age_seconds is None


@pytest.mark.mpi
def test_a_killed_parent_takes_its_ranks_with_it(wayward, tmp_path):
    command = [*wayward, "--cluster", tmp_path / "two.toml"]
    _, complaint = stopped_midway(command, tmp_path, signal.SIGKILL)
    assert "ape was killed while measuring Wayward_1 on a" in complaint


def test_a_killed_parent_takes_its_local_worker_with_it(wayward, tmp_path):
    assert stopped_midway(wayward, tmp_path, signal.SIGKILL)[0] == -signal.SIGKILL
