"""Which attention masks a graph holds."""

import pytest

import ape
from ape.errors import InputError
from ape.graph.graph import program_of
from ape.timings.native import measure_native_times
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import hf, torch
from tests.made_up import plan_for

IDS = torch.arange(12).reshape(2, 6)


def is_masked(graph):
    (attention,) = (node for node in program_of(graph).nodes if "attention" in node.name)
    return len(attention.args) == 4


def test_without_a_cache_or_a_mask_attention_is_causal_by_itself():
    before = hf.masking_utils.is_tracing
    assert not is_masked(ape.from_torch(tiny.model("llama", use_cache=False), IDS))
    assert hf.masking_utils.is_tracing is before


@pytest.mark.parametrize(
    ("name", "sample", "later"),
    [
        ("attention_mask", torch.ones_like(IDS), (IDS != 1).long()),
        ("position_ids", IDS % 6, IDS % 3),  # several sequences in each row
    ],
)
def test_a_mask_that_depends_on_an_input_is_kept(name, sample, later):
    model = tiny.model("llama", use_cache=False)
    graph = ape.from_torch(model, IDS, {name: sample})
    assert is_masked(graph)
    assert any("has no padding" in note for note in graph.notes) == (name == "attention_mask")
    actual = models.result_of(graph, models.evaluate(graph, (IDS, later)))
    torch.testing.assert_close(actual.logits, model(IDS, **{name: later}).logits)


class WithConstants(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids):
        return self.model(ids).logits[..., :2] * torch.tensor([2.0, 3.0])


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_plan_from_the_first_release_which_built_every_mask_still_runs(attention):
    model = WithConstants(tiny.model("llama", use_cache=False, attn_implementation=attention))
    with torch.no_grad():
        plan = plan_for(ape.from_torch(torch.export.export(model, (IDS,), strict=False)))
    graph = ape.from_torch(model, IDS)
    with pytest.warns(UserWarning, match="builds every attention mask"):
        f = ape.function(graph, plan)
    with f:
        torch.testing.assert_close(f(IDS + 1), model(IDS + 1))


@pytest.mark.parametrize("kind", ["llama", "phi3"])
def test_another_graphs_plan_is_refused_for_a_model_that_plain_export_may_not_take(kind):
    graph = ape.from_torch(tiny.model(kind), IDS)
    with pytest.raises(InputError, match="the plan was made for another graph"):
        ape.function(graph, plan_for(ape.from_torch(torch.nn.ReLU(), torch.ones(2))))


def test_a_branch_on_a_tensor_is_noted_as_a_wait_for_the_gpu():
    model = models.Function(lambda x: (x.cos() + 1 if torch.arange(3).any() else x).sin())
    model.part = tiny.model("gpt2")
    graph = ape.from_torch(model, torch.ones(3))
    assert measure_native_times(graph).after_waits == ("cos_1",)


def written_through_a_view(x):
    flags = torch.zeros(3)
    flags[1:].copy_(x[0, 1:3])
    return flags


@pytest.mark.parametrize("flags", [written_through_a_view, lambda x: torch.rand(3), torch.clone])
def test_a_branch_on_what_may_vary_is_still_refused(flags):
    model = models.Function(lambda x: x + 1 if flags(x).sum() > 0 else x - 1)
    model.part = tiny.model("gpt2")
    with pytest.raises(InputError, match="can't branch on a tensor's contents"):
        ape.from_torch(model, IDS)
