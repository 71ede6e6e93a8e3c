from pathlib import Path

import pytensor.tensor as pt
import pytest

import ape
from ape.graph.graph import program_of
from ape.graph.op_key import op_key
from ape.graph.protocols import Layout, Work
from ape.timings.nodes.evaluating import evaluate_all

SAMPLE = Path(__file__).parents[1] / "costs" / "profile_v1_op_keys.json"


def matrix(rows, columns):
    return Layout("float64", (rows, columns), (8 * columns, 8), 8 * rows * columns)


def test_a_key_made_from_layouts_is_the_one_that_evaluating_gives():
    x, w = pt.dmatrices("x", "w")
    program = program_of(ape.from_theano([x, w], pt.tanh(x @ w), {x: (30, 40), w: (40, 50)}))
    made = {node.name: matrix(30, 50) for node in program.nodes}
    layouts = {"x": matrix(30, 40), "w": matrix(40, 50), **made}
    product, activation = keys = [op_key(node, layouts) for node in program.nodes]
    assert product.work == Work(8 * (30 * 40 + 40 * 50 + 30 * 50), 2 * 30 * 40 * 50, "float64")
    assert (product.value_traits, activation.value_traits) == ((), ("extremes",))
    assert product == next(iter(evaluate_all(program, "numpy").values())).key
    assert len({key.signature for key in keys}) == 2


def test_what_is_repeated_is_read_once():
    x, row = pt.dmatrices("x", "row")
    [node] = program_of(
        ape.from_theano([x, row], pt.add(x, x, row), {x: (3, 4), row: (3, 4)}, rewrite=False)
    ).nodes
    repeated = Layout("float64", (3, 4), (0, 8), 96)
    key = op_key(node, {"x": matrix(3, 4), "row": repeated, node.name: matrix(3, 4)})
    assert key.work == Work(96 + 32 + 96)


def test_a_pytorch_key_has_the_math_mode_and_the_released_form_of_its_arguments():
    torch = pytest.importorskip("torch")
    program = program_of(ape.from_torch(torch.nn.Linear(4, 2, bias=False), (torch.ones(3, 4),)))
    [evaluated] = evaluate_all(program, "numpy").values()
    assert evaluated.key.math_mode["default dtype"] == "torch.float32"
    assert evaluated.key.work == Work(4 * (12 + 8 + 6), 2 * 3 * 4 * 2, "float32")
    assert repr(evaluated.node.job.args) == "(Slot(position=0), Slot(position=1))"


def test_saved_keys_still_have_their_signatures():
    profile = ape.Profile.load(SAMPLE)
    for node in profile.nodes:
        assert profile.op_key(node).signature == profile.node(node).signature
    assert ape.Profile.load(SAMPLE.with_name("profile_v1.json")).record.op_keys == {}
