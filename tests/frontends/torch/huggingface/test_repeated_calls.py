"""Copying the nodes of repeated calls must give the very graph that export gives by itself."""

import contextlib
from collections import defaultdict

import pytest

import ape
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import torch

call_log = pytest.importorskip("ape.frontends.torch.call_log")
exporting = pytest.importorskip("ape.frontends.torch.exporting")
repeated_calls = pytest.importorskip("ape.frontends.torch.repeated_calls")


def facts(model, x):
    """The exported nodes, with their layouts, which of them share memory, and their lifetimes."""
    exported, memories, nodes = exporting.export(model, x, None), {}, []
    lifetimes = defaultdict(int)  # of memory, since a copied view doesn't keep its base's object
    for node in exported.program.graph.nodes:
        nodes.append(
            (node.format_node(), node.meta.get("nn_module_stack"), node.meta.get("custom"))
        )
        if isinstance(value := node.meta.get("val"), torch.Tensor):
            memory = memories.setdefault(value.untyped_storage()._cdata, node.name)
            nodes.append((value.shape, value.stride(), value.storage_offset(), value.dtype, memory))
            if mark := call_log.mark_of(node):
                counts = (n for (call, _), n in exported.log.dropped.items() if call == mark.call)
                lifetimes[memory] = max([lifetimes[memory], *counts])
    return nodes, lifetimes


def check_against_plain_export(monkeypatch, model, x):
    repeat, repeats = repeated_calls._repeat, []
    monkeypatch.setattr(repeated_calls, "_repeat", lambda *args: repeats.append(1) or repeat(*args))
    quick = facts(model, x)
    assert repeats
    with monkeypatch.context() as patch:
        patch.setattr(exporting, "ReusingRepeatedCalls", contextlib.nullcontext)
        assert quick == facts(model, x)


@pytest.mark.parametrize(("kind", "depth"), [("gpt2", "n_layer"), ("olmoe", "num_hidden_layers")])
def test_layers(monkeypatch, kind, depth):
    model = tiny.model(kind, **{depth: 2})
    check_against_plain_export(monkeypatch, model, torch.arange(12).reshape(2, 6))


@pytest.mark.gpu
def test_layers_on_a_gpu(monkeypatch):
    model = tiny.model("llama", num_hidden_layers=2).to("cuda", torch.bfloat16)
    check_against_plain_export(monkeypatch, model, torch.arange(12, device="cuda").reshape(2, 6))


def attention(heads):
    return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads).contiguous()


def near_repeats(x):
    y, whole = x + 1, x.long()
    first, second = (x + 1)[1:], y[1:]
    second.mul_(3)  # through a view that was copied
    with torch.autocast("cpu"):
        narrow = x @ x
    products = x * x, x * y, y * x, y * y, x @ x, narrow, y.t() * x
    layouts = [each.t().contiguous().to(x.dtype) for each in (x, x.t(), y, y.t())]
    picked = [x[torch.tensor(row)] for row in (0, 1)]
    turned = (x + 1).t_()
    heads = torch.stack([x, y], 1)[None].transpose(1, 2)
    attended = [attention(heads)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        attended.append(attention(heads))  # which has another layout
    scalars = whole + 1, whole + 1.0, x / 0.0, x / -0.0
    return y, first, scalars, products, layouts, picked, turned, attended, x[1:, 0], y[1:, 0]


def test_calls_that_differ_in_little(monkeypatch):
    model, x = models.Function(near_repeats), torch.arange(1.0, 10).reshape(3, 3)
    model.part = tiny.model("gpt2")
    check_against_plain_export(monkeypatch, model, x)
    graph = ape.from_torch(model, x)
    torch.testing.assert_close(models.result_of(graph, models.evaluate(graph)), model(x))
