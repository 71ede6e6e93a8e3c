import json
from pathlib import Path

import numpy as np
import pytest

import ape
from ape.costs.projecting.card import Card, ProductShape
from ape.costs.projecting.card_shapes import card_shapes
from ape.costs.projecting.products import shape_of
from ape.costs.projecting.regression import Regression
from tests.made_up_gpus import H100, UNLISTED

SAMPLE = Path(__file__).with_name("card_v1.json")


def test_the_first_versions_card_loads():
    assert Card.load(SAMPLE).products[0].shape == (236, 2560, 1536)
    cost = H100.product(16, 4096, 4096).project("gpu", SAMPLE).cost("node", "gpu")
    truth = UNLISTED.product(16, 4096, 4096).compute_time("node", "gpu")
    assert cost.seconds == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: {"version": 2}, "a newer ape wrote it"),
        (lambda card: {"format": "ape-profile"}, "can't be read as a card: it is a profile"),
        (lambda card: {"copy_bytes_per_second": 700}, "is 700, .*: 900 GB/s is 900e9"),
        (lambda card: {"clock_mhz": 2}, "clock_mhz is 2, which is too little"),
        (lambda card: {"memory_nbytes": 24576}, "memory_nbytes is 24576, which is too little"),
        (lambda card: {"l2_nbytes": 6}, "l2_nbytes is 6, which is too little"),
        (lambda card: {"flops_per_second": {"float16": 1e14, "float32": 6e4}}, "TFLOP/s is"),
        (lambda card: {"flops_per_second": {"bf16": 1e14}}, "has 'bf16'; its keys are bfloat16"),
        (lambda card: {"flops_per_second": {"float32": 1e13}}, "needs bfloat16 or float16"),
        (lambda card: {"compute_capability": "sm_90"}, "compute_capability is 'sm_90'"),
        (lambda card: {"products": card["products"][:1] * 2}, "m=236, n=2560 and k=1536 twice"),
        (lambda card: {"products": card["products"] * 50}, "length <= 500"),
        (lambda card: {"products": [card["products"][0] | {"seconds": 0}]}, r"\[0\].seconds is 0"),
    ],
)
def test_a_bad_card_is_refused_with_the_cause(change, message, tmp_path):
    card = json.loads(SAMPLE.read_text())
    (path := tmp_path / "card.json").write_text(json.dumps(card | change(card)))
    with pytest.raises(ape.ApeError, match=message):
        Card.load(path)


def test_a_cards_shapes_differ_and_reach_from_decoding_to_training():
    shapes = card_shapes()
    assert len(set(shapes)) == len(shapes) <= 300 - 5
    assert {1, 2} < {shape.m for shape in shapes}
    assert max(shape.m for shape in shapes) > 16384


@pytest.mark.parametrize(
    ("shapes", "flops", "expected"),
    [
        ([(4, 5, 16), (32, 16), (32,), (4, 5, 32)], 2 * 20 * 32 * 16, ProductShape(20, 32, 16)),
        ([(20, 16), (16, 32), (20, 32)], 2 * 20 * 32 * 16, ProductShape(20, 32, 16)),
        ([(4, 5, 16), (4, 16, 32), (4, 5, 32)], 2 * 20 * 32 * 16, None),  # a batch of products
        ([(1, 16, 8, 8), (8, 16, 1, 1), (1, 8, 8, 8)], 2 * 64 * 8 * 16, None),  # a convolution
        ([(0, 16), (16, 32), (0, 32)], 0, None),
    ],
)
def test_only_a_plain_product_has_a_shape(shapes, flops, expected):
    assert shape_of(H100.one_node("op", shapes, flops).op_key("node")) == expected


def test_the_regression_agrees_with_numpy(rng):
    points, values, at = rng.random((40, 3)), rng.random(40), np.full(3, 0.5)
    covariance = np.exp(-np.linalg.norm(points[:, None] - points, axis=2)) + 0.15 * np.eye(40)
    weights = np.linalg.solve(covariance, values - np.median(values))
    expected = np.median(values) + np.exp(-np.linalg.norm(points - at, axis=1)) @ weights
    assert Regression(points.tolist(), values.tolist()).at(at).value == pytest.approx(expected)
