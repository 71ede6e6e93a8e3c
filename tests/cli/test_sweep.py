import json

import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from tests.made_up_sweeps import sweep_of, transformer

GRAPH = """import ape, pytensor.tensor as pt
def graph(size=1, stop=0):
    if size == stop:
        raise KeyboardInterrupt
    assert size != 3, "three is unlucky"
    x = pt.dvector("x")
    return ape.from_theano([x], [pt.exp(x)], {x: (size,)})
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(GRAPH)
    sweep_of({"batch": [1, 4, 16, 64], "tokens": [128, 4096]}).save("made.json")
    transformer().save("profile.json")
    return lambda words: CliRunner().invoke(app, words.split())


def test_a_failure_and_an_interrupt_lose_nothing_else(run):
    result = run("sweep model.py --set size=2,3,4,8 --set stop=8 -o sweep.json")
    assert result.exit_code == 130
    assert "measured size=4, stop=8 (3 of 4)" in result.stderr
    assert "2 of 4 points measured" in result.stdout
    reasons = [point.reason for point in ape.Sweep.load("sweep.json").points]
    assert reasons[::2] == [None, None]
    assert "line 5: AssertionError: three is unlucky" in reasons[1]


def test_show_has_a_row_for_each_point_and_says_where_limits_set_in(run):
    text = run("show made.json").stdout
    assert text.count("doesn't fit") == 2
    assert "With tokens=4096, it fits up to batch=14." in text
    assert "With tokens=128, launches limit an eager call up to batch=" in text
    printed = json.loads(run("show made.json --json").stdout)
    assert printed["estimates"][0]["seconds"] == transformer(1, 128).estimate("gpu").seconds
    assert {each["kind"] for each in printed["boundaries"]} == {"fits", "launches"}


def test_show_and_report_take_a_profile_from_a_sweep(run, tmp_path):
    result = run("show made.json --set batch=6 --set tokens=500 -o at.json --json")
    expected = ape.Sweep.load("made.json").at(batch=6, tokens=500)
    assert ape.Profile.load("at.json") == expected
    assert json.loads(result.stdout)["graph"]["settings"]["batch"] == 6
    assert run("report made.json --set batch=6 --set tokens=500 -o at.html").exit_code == 0
    assert "\nbatch=6, tokens=500, layers=2, phase=prefill\n" in run("show at.json").stdout
    assert "tokens=500, layers=2, phase=prefill" in (tmp_path / "at.html").read_text()
    assert "interpolated" in (tmp_path / "at.html").read_text()
    assert json.loads(run("report made.json -o all.html --json").stdout)["path"] == "all.html"
    assert "Against <bdi>tokens" in (tmp_path / "all.html").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sweep model.py", "needs a setting and its values"),
        ("sweep model.py --set size=1,,2", "has an empty value"),
        ("sweep model.py --set size=512,1,024", "is ambiguous"),
        ("sweep model.py --set size=1,two", "size must be a whole number, not 'two'"),
        ("sweep model.py --set size=1 -o model.py", "would overwrite the graph file"),
        ("sweep dot --set size=1,2", "it takes no settings"),
        ("show made.json --set batch=99 --set tokens=128", "outside the sweep"),
        ("show made.json -o x.json", "choose it with --set"),
        ("show made.json --set batch=1 --set tokens=128 -o made.json", "would overwrite"),
        ("show profile.json --set batch=2", "--set is for a sweep"),
        ("report made.json -o x.html --plan profile.json", "choose it with --set"),
        ("schedule made.json", "it is a sweep; `ape show SWEEP --set"),
    ],
)
def test_bad_input_is_explained(run, words, cause):
    result = run(words)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
