import pytest

import ape
from tests.frontends.torch import models
from tests.frontends.torch.models import assert_close, evaluate, result_of, torch
from tests.manual import blocks, examples, run_commands

GRAPH_FILE = """import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8))
args = (torch.ones(4, 8),)
"""


@pytest.mark.parametrize("name", ["language", "residual-bfloat16", "depending_on_values", "lstm"])
def test_a_saved_program_gives_the_graph_that_its_model_does(tmp_path, name):
    model, args, kwargs = models.build(name)
    torch.export.save(torch.export.export(model, args, kwargs), tmp_path / "my model.pt2")
    saved, direct = ape.load_graph(tmp_path / "my model.pt2"), ape.from_torch(model, args, kwargs)
    assert (saved.name, saved.resident) == ("my model", direct.resident)
    assert_close(result_of(saved, evaluate(saved)), model(*args, **kwargs))
    outputs = saved.baseline.prepare()()
    models.assert_matches(saved, saved.calling.result(outputs), model(*args, **kwargs))


def test_a_damaged_program_is_explained(tmp_path):
    torch.save({}, tmp_path / "weights.pt2")
    (tmp_path / "short.pt2").write_bytes(b"PK")
    with pytest.raises(ape.ApeError, match=r"weights.pt2 is a PyTorch checkpoint"):
        ape.load_graph(tmp_path / "weights.pt2")
    with pytest.raises(ape.ApeError, match=r"short.pt2 is cut short"):
        ape.load_graph(tmp_path / "short.pt2")


def test_a_graph_file_is_profiled_and_equal_layers_share_a_measurement(tmp_path):
    (tmp_path / "layers.py").write_text(GRAPH_FILE)
    profile = ape.profile(ape.load_graph(tmp_path / "layers.py"))
    assert [profile.node(node).module for node in profile.nodes] == ["0", "1", "2"]
    assert profile.node("linear_1").signature == profile.node("linear_2").signature
    assert all(0 < profile.compute_time(node, "local") < 1 for node in profile.nodes)
    assert profile.record.graph.resident == ("0.bias", "0.weight", "2.bias", "2.weight")


def test_a_graph_file_may_give_keyword_arguments(tmp_path):
    text = "import torch\nmodel, args, kwargs = torch.nn.Tanh(), (), {'input': torch.ones(2)}"
    (tmp_path / "keywords.py").write_text(text)
    assert ape.load_graph(tmp_path / "keywords.py").nodes == ["tanh_1"]


def test_an_option_for_pytensor_is_warned_of(tmp_path):
    (tmp_path / "layers.py").write_text(GRAPH_FILE)
    with pytest.warns(match="ape ignores --as-written"):
        ape.load_graph(tmp_path / "layers.py", rewrite=False)


def test_the_manuals_python_runs(capsys):
    exec(examples("pytorch.md", "python"), {})
    assert capsys.readouterr().out.startswith("0 ")


def test_the_manuals_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(blocks("pytorch.md", "python")[0])
    run_commands("pytorch.md")
