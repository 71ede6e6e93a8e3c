import sys
from types import SimpleNamespace

import pytest

import ape
from ape.frontends import registry
from ape.frontends.loading import libraries_of

GRAPH = """import pytensor.tensor as pt
x = pt.dvector("größe")
inputs, outputs = [x], [x.sum()]
input_shapes = {"größe": (3,)}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "my graph.py"
    path.write_text(GRAPH, encoding, newline="\r\n")
    graph = ape.load_graph(path)
    assert (graph.name, graph.nodes, graph.names[graph.inputs[0]]) == (
        "my graph",
        ["Sum_1"],
        "größe",
    )


def test_a_file_can_name_its_resident_inputs(tmp_path):
    (tmp_path / "graph.py").write_text(GRAPH + "resident = [x]")
    graph = ape.load_graph(tmp_path / "graph.py")
    assert set(graph.resident) == set(graph.inputs)


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("a = 1\nb = a / 0\n", ValueError, r"line 2: ZeroDivisionError.*\n +b = a / 0"),
        ("a = (\n", ValueError, "line 1: SyntaxError"),
        ("raise SystemExit(3)", ValueError, "line 1: SystemExit"),
        ("inputs = []", ValueError, "doesn't define `outputs`"),
        ("import numpy\nnumpy.ones(10**15)", MemoryError, "too large for memory.*line 2"),
        (GRAPH.replace("(3,)", "(3, 3)"), ValueError, "bad.py: input größe has 1 dimensions"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, text, error, cause):
    (tmp_path / "bad.py").write_text(text)
    with pytest.raises(error, match=cause) as caught:
        ape.load_graph(tmp_path / "bad.py")
    assert isinstance(caught.value, ape.ApeError)


def test_a_missing_file_lists_the_examples():
    with pytest.raises(FileNotFoundError, match="kalman"):
        ape.load_graph("kalmann")


@pytest.mark.parametrize("name", ["model.py", "model.pt2"])
def test_without_pytorch_a_model_gets_the_install_command(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / name).write_text("import torch")
    with pytest.raises(ImportError, match=r"pip install '.\[torch\]'") as caught:
        ape.load_graph(tmp_path / name)
    assert isinstance(caught.value, ape.ApeError)


def test_a_worker_preloads_only_the_library_that_a_file_uses(tmp_path):
    (tmp_path / "model.py").write_text("from zoo import build\nmodel, args = build()")
    assert libraries_of(tmp_path / "model.py") == ("torch",)
    assert libraries_of("kalman") == ("pytensor",)


def test_a_front_end_in_the_registry_gets_its_files(tmp_path, monkeypatch):
    graph, seen = ape.load_graph("dot"), []
    entry = SimpleNamespace(
        LIBRARY="abacus",
        NAMES=("beads",),
        USAGE="`beads`",
        READERS={".beads": lambda path: {"beads": path.read_text()}},
        recognises=lambda namespace: "beads" in namespace,
        graph_in=lambda namespace, rewrite: seen.append(namespace["beads"]) or graph,
    )
    monkeypatch.setattr(registry, "ENTRIES", [*registry.ENTRIES, entry])
    for name, text in {"a.py": "beads = 'in Python'", "b.beads": "in its own format"}.items():
        (tmp_path / name).write_text(text)
        assert ape.load_graph(tmp_path / name).nodes == graph.nodes
        assert libraries_of(tmp_path / name) == ("abacus",)
    assert seen == ["in Python", "in its own format"]
