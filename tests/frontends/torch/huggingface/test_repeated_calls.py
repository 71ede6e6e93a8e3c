"""Copying the nodes of repeated calls must give the very graph that export gives by itself."""

import contextlib

import pytest

import ape
from ape.graph.graph import program_of
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import torch

exporting = pytest.importorskip("ape.frontends.torch.exporting")
repeated_calls = pytest.importorskip("ape.frontends.torch.repeated_calls")


def facts(graph):
    nodes = [(n.job.signature, n.job.module, n.args, n.outputs) for n in program_of(graph).nodes]
    return nodes, graph.outputs, graph.native.in_place, graph.native.omitted_nbytes


def graph_checked_against_export(monkeypatch, model, x):
    repeat, repeats = repeated_calls._repeat, []
    monkeypatch.setattr(repeated_calls, "_repeat", lambda *args: repeats.append(1) or repeat(*args))
    graph = ape.from_torch(model, x)
    assert repeats
    monkeypatch.setattr(exporting, "ReusingRepeatedCalls", contextlib.nullcontext)
    assert facts(graph) == facts(ape.from_torch(model, x))
    return graph


@pytest.mark.parametrize(("kind", "depth"), [("gpt2", "n_layer"), ("olmoe", "num_hidden_layers")])
def test_layers(monkeypatch, kind, depth):
    model = tiny.model(kind, **{depth: 2})
    graph_checked_against_export(monkeypatch, model, torch.arange(12).reshape(2, 6))


def near_repeats(x):
    y, whole = x + 1, x.long()
    first, second = (x + 1)[1:], y[1:]
    second.mul_(3)  # through a view that was copied
    with torch.autocast("cpu"):
        narrow = x @ x
    products = x * x, x * y, y * x, y * y, x @ x, narrow, y.t() * x
    layouts = [each.t().contiguous().to(x.dtype) for each in (x, x.t(), y, y.t())]
    picked = [x[torch.tensor(row)] for row in (0, 1)]
    return y, first, whole + 1, whole + 1.0, x / 0.0, x / -0.0, products, layouts, picked


def test_calls_that_differ_in_little(monkeypatch):
    model, x = models.Function(near_repeats), torch.arange(1.0, 10).reshape(3, 3)
    model.part = tiny.model("gpt2")
    graph = graph_checked_against_export(monkeypatch, model, x)
    torch.testing.assert_close(models.result_of(graph, models.evaluate(graph)), model(x))
