import pickle
import subprocess
import sys

import cloudpickle
import pytest

import ape
from ape.frontends.loading import libraries_of
from ape.graph.graph import program_of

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


def test_an_op_from_a_neighbouring_module_travels_to_a_process_that_lacks_it(tmp_path):
    (tmp_path / "neighbouring_ops.py").write_text(
        "import pytensor.tensor as pt, pytensor.graph.op\n"
        "class Twice(pytensor.graph.op.Op):\n"
        "    itypes = otypes = [pt.dvector]\n"
        "    def perform(self, node, args, cells): cells[0][0] = 2 * args[0]\n"
    )
    source = "from neighbouring_ops import Twice\n" + GRAPH.replace("x.sum()", "Twice()(x)")
    (tmp_path / "graph.py").write_text(source)
    [task] = program_of(ape.load_graph(tmp_path / "graph.py")).nodes
    script = (
        "import pickle, sys; job = pickle.load(sys.stdin.buffer);"
        "pickle.dump((job.cpu_call('numpy')(4), job.signature), sys.stdout.buffer)"
    )
    reply = subprocess.check_output(
        [sys.executable, "-c", script], input=cloudpickle.dumps(task.job)
    )
    assert pickle.loads(reply) == ([8], task.job.signature)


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
