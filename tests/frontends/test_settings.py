from pathlib import Path

import pytest
from typer.testing import CliRunner

import ape
from ape.cli.main import app
from ape.errors import UnusedInputWarning
from ape.frontends.loading import GraphFile
from ape.graph.fingerprint import with_digests
from ape.graph.recording import record_graph
from ape.scheduling.compatibility import check_plan_is_for

BODY = """
    x = pt.dvector("x")
    return ape.from_theano([x], [pt.exp(x).sum()], {x: (size,)})
"""
IMPORTS = """from __future__ import annotations
import enum, pathlib
from typing import Literal
import ape, pytensor.tensor as pt
class Mode(enum.Enum):
    quick = "quick"
"""


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "model.py").write_text(IMPORTS + text)
        return tmp_path / "model.py"

    return write


def test_settings_reach_the_function_and_are_recorded_with_the_defaults(write):
    graph = ape.load_graph(write("def graph(size=2, label='a'):" + BODY), size=5)
    record = record_graph(graph)
    assert (record.name, record.values["x"].shape) == ("model", (5,))
    assert record.settings == {"size": 5, "label": "a"}


@pytest.mark.parametrize(
    ("parameter", "text", "value"),
    [
        ("a=1", "8", 8),
        ("a=1", "1e3", 1000),
        ("a=0.5", "2", 2.0),
        ("a: float = 1", "0.5", 0.5),
        ("a=True", "False", False),
        ("a='x'", "007", "007"),
        ("a: int | None = 3", "none", None),
        ("a: int = None", "4", 4),
        ("a: str | int = 'all'", "4", 4),
        ("a: Literal['prefill', 'decode'] = 'prefill'", "decode", "decode"),
        ("a: Literal[16, 32] = 16", "32", 32),
        ("a: pathlib.Path", "a=b.json", Path("a=b.json")),
        ("a: NotImported = 1", "2", 2),
        ("a", "1", 1),
        ("a=None", "0.5", 0.5),
        ("**others", "gpt2", "gpt2"),
    ],
)
def test_text_gets_the_type_of_the_annotation_or_the_default(write, parameter, text, value):
    (found,) = GraphFile(write(f"def graph({parameter}): ...")).arguments({"a": text}).values()
    assert (type(found), found) == (type(value), value)


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("def graph(size=2, b='x'): ...", {"sise": 3}, "no setting 'sise'; it takes size=2, b=x"),
        ("def graph(size): ...", {}, "needs a value for size, as in --set size=VALUE"),
        ("def graph(size=2): ...", {"size": "2.5"}, "size must be a whole number, not '2.5'"),
        ("def graph(size=2): ...", {"size": "1,2"}, "size must be a whole number, not '1,2'"),
        ("def graph(rate=0.5): ...", {"rate": "nan"}, "rate must be a number, not 'nan'"),
        ("def graph(a=False): ...", {"a": "maybe"}, "must be true or false"),
        ("def graph(a: Literal['p', 'd']): ...", {"a": "x"}, "must be p or d, not 'x'"),
        ("def graph(a: Mode): ...", {"a": 3}, "must be quick, not 3"),
        ("def graph(a=(1, 2)): ...", {"a": "3"}, "must be a tuple .which only Python can pass"),
        ("def graph(source=1): ...", {"source": "2"}, "no setting can be named 'source'"),
        ("def graph(): ...", {"size": 2}, "it takes no settings"),
        ("inputs = outputs = []", {"size": 2}, "takes no settings, and was given size"),
        ("def graph(): ...", {}, "gave None, not a Graph"),
        ("def graph(size=0):\n    1 / size", {}, r"line 8: ZeroDivisionError.*\n +1 / size"),
        ("graph = 3", {}, "or `graph`, a Graph or a function"),
    ],
)
def test_wrong_settings_are_explained(write, text, settings, cause):
    with pytest.raises(ape.ApeError, match=f"model.py.*{cause}"):
        GraphFile(write(text)).build(settings)


def test_a_file_may_define_a_graph_itself(write):
    graph = ape.load_graph(write("def build(size):" + BODY + "graph = build(3)"))
    assert (graph.name, graph.settings, len(graph.inputs)) == ("model", {}, 1)


def test_a_helper_named_graph_is_not_called_in_a_file_that_is_complete_without_it(write):
    text = "def graph(v): return v.sum()\nx = pt.dvector('x')\n"
    text += "inputs, outputs, input_shapes = [x], [graph(x)], {x: (3,)}"
    assert ape.load_graph(write(text)).nodes == ["Sum_1"]


def test_rewrite_is_passed_to_a_function_that_takes_it(write):
    takes = write("def graph(size=2, rewrite=True):" + BODY.replace(")})", ")}, rewrite=rewrite)"))
    graph = ape.load_graph(takes, rewrite=False)
    assert (graph.rewritten, graph.settings) == (False, {"size": 2})
    with pytest.warns(UnusedInputWarning, match="no parameter `rewrite`"):
        ape.load_graph(write("def graph(size=2):" + BODY), rewrite=False)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--set", "size"], "--set takes NAME=VALUE"),
        (["--set", "size="], "--set takes NAME=VALUE"),
        (["--set", "size=1", "--set", "size=2"], "gives size twice, as '1' and as '2'"),
    ],
)
@pytest.mark.parametrize("command", ["profile", "run"])
def test_a_malformed_option_is_explained(command, words, cause):
    result = CliRunner().invoke(app, [command, "dot", *words])
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_plan_keeps_its_settings_and_says_which_differ(write, tmp_path):
    path, saved = write("def graph(size=2, label='a'):" + BODY), tmp_path / "profile.json"
    result = CliRunner().invoke(app, ["profile", str(path), "--set", "size=4", "-o", str(saved)])
    assert result.exit_code == 0, result.stderr
    ape.schedule(ape.Profile.load(saved)).save(tmp_path / "plan.json")
    plan = ape.Plan.load(tmp_path / "plan.json")
    assert plan.execution.settings == {"size": 4, "label": "a"}

    words = ["run", str(path), "--plan", str(tmp_path / "plan.json"), "--set", "size=5"]
    result = CliRunner().invoke(app, words)
    assert result.exit_code == 2
    assert "the plan was made with size=4, and this graph has size=5" in result.stderr

    relabelled = ape.load_graph(path, size=4, label="b")
    with pytest.warns(UserWarning, match="made with label=a, and this graph has label=b; it fits"):
        check_plan_is_for(plan, with_digests(record_graph(relabelled), relabelled))
