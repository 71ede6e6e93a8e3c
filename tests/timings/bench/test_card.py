import contextlib
import itertools
import json

import pytest
from typer.testing import CliRunner

import apecore
from ape.cli.main import app
from ape.costs.projecting.card import Card, ProductShape
from ape.costs.projecting.card_shapes import card_shapes
from ape.frontends import linear_layers
from ape.timings.bench import card, limits
from apecore.timer.conditions import Conditions


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """`ape bench -o` where a time is 1 ms, or 2 ms with a cold cache. It gives the card."""

    def timing(*_, cache="hot", method="auto", **__):
        assert cache == "hot" or method == "unchecked events"  # as for a profile's nodes
        return apecore.Timing(samples=(1e-3 * (1 + (cache == "cold")),), host_seconds=0, method="")

    @contextlib.contextmanager
    def layer(shape, dtype, device):
        if shape == card_shapes()[0]:
            raise MemoryError
        yield lambda: None

    monkeypatch.setattr(apecore, "measure", timing)
    monkeypatch.setattr(apecore, "measure_transfer", timing)
    monkeypatch.setattr(limits, "_measured_copy", lambda *_: 1e-3)
    monkeypatch.setattr(limits, "flops_per_second", lambda *_: 1e13)
    monkeypatch.setattr(limits, "wait_until_unthrottled", lambda: None)
    monkeypatch.setattr(card, "gpu_is_busy", lambda: False)
    monkeypatch.setattr(card, "read_conditions", Conditions)
    monkeypatch.setattr(card, "card_shapes", lambda: card_shapes()[:10])
    monkeypatch.setattr(linear_layers, "linear_layer", layer)
    monkeypatch.setattr(linear_layers, "versions", dict)
    monkeypatch.setattr(linear_layers, "why_unavailable", lambda: None)

    def run():
        result = CliRunner().invoke(app, ["bench", "-o", str(tmp_path / "card.json")])
        assert result.exit_code == 0, result.output
        saved = Card.load(tmp_path / "card.json")
        assert f"{len(saved.products)} shapes" in result.stdout
        return saved

    return run


@pytest.mark.device
def test_a_card_has_each_product_that_fits(bench):
    saved = bench()
    assert [product.shape for product in saved.products] == card_shapes()[1:10]
    assert {(each.seconds, each.cold_seconds) for each in saved.products} == {(1e-3, 2e-3)}
    assert saved.flops_per_second["float16"] == 2 * 4096**3 / 1e-3
    assert saved.warnings == ("time or memory allowed only 9 of 10 products",)


@pytest.mark.device
def test_a_slow_gpu_gets_fewer_products(bench, monkeypatch):
    monkeypatch.setattr(card, "monotonic", itertools.count(step=12).__next__)
    assert len(bench().products) == 3


@pytest.mark.device
def test_a_card_without_pytorch_says_what_it_lacks(bench, monkeypatch):
    monkeypatch.setattr(linear_layers, "why_unavailable", lambda: "PyTorch isn't installed")
    saved = bench()
    assert (saved.products, set(saved.flops_per_second)) == ((), {"float32", "float64"})
    assert saved.warnings[0].startswith("PyTorch isn't installed")


@pytest.mark.device
def test_a_pytorch_that_fails_on_the_gpu_gives_a_message(bench, monkeypatch, tmp_path):
    def layer(*_):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(linear_layers, "linear_layer", layer)
    result = CliRunner().invoke(app, ["bench", "-o", str(tmp_path / "card.json")])
    assert result.exit_code == 1
    assert "GPU 0 could not be measured: CUDA error: no kernel image" in result.stderr


@pytest.mark.parametrize("dtype", ["bfloat16", "tfloat32"])
def test_a_layer_has_its_shape_and_leaves_the_math_mode_alone(dtype):
    products = pytest.importorskip("torch").backends.cuda.matmul
    before = products.fp32_precision
    with linear_layers.linear_layer(ProductShape(3, 5, 7), dtype, "cpu") as call:
        assert (call().shape, call.args[0].shape) == ((3, 5), (3, 7))
    assert products.fp32_precision == before


@pytest.mark.gpu
def test_no_product_on_a_real_card_beats_the_gpus_limit(tmp_path):
    pytest.importorskip("torch")
    result = CliRunner().invoke(app, ["bench", "-o", str(tmp_path / "card.json"), "--json"])
    saved = Card.load(tmp_path / "card.json")
    assert len(json.loads(result.stdout)["products"]) == len(saved.products) > 100
    rates = [2 * each.m * each.n * each.k / each.seconds for each in saved.products]
    assert 0.7 < max(rates) / saved.flops_per_second["float16"] < 1.5
