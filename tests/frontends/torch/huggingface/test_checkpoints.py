"""`weights=` on what `save_pretrained` wrote, against the model that was saved."""

import pytest

import ape
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import torch
from tests.made_up import profile_of

files = pytest.importorskip("safetensors.torch")

GIVEN = {"input_ids": torch.arange(24).view(2, 12), "use_cache": False}
ELEVEN_EXPERTS = {"num_local_experts": 11, "num_experts": 11, "num_hidden_layers": 2}


def function(model, weights, workers=1):
    """Of the model with its parameters on the meta device."""
    cluster, graph = ape.local_cluster(workers), ape.from_torch(model, (), GIVEN)
    plan = ape.schedule(profile_of(graph, cluster, real_hardware=True), objective="throughput")
    assert len(set(plan.placement.values())) == workers
    empty = {name: tensor.to("meta") for name, tensor in model.state_dict().items()}
    model.load_state_dict(empty, assign=True)
    model.tie_weights()
    return ape.function(ape.from_torch(model, (), GIVEN), plan, cluster, weights=weights)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.mpi)])
def test_experts_that_are_saved_one_by_one_under_other_names_are_joined(tmp_path, workers):
    model = tiny.model("mixtral", **ELEVEN_EXPERTS)
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    expected = model(**GIVEN).logits
    with function(model, tmp_path, workers) as f:
        torch.testing.assert_close(f(**GIVEN).logits, expected)


def test_the_models_own_names_serve_too(tmp_path):
    model = tiny.model("mixtral")
    files.save_file(model.state_dict(), tmp_path / "own.safetensors")
    expected = model(**GIVEN).logits
    with function(model, tmp_path) as f:
        torch.testing.assert_close(f(**GIVEN).logits, expected)


def test_a_base_models_files_serve_a_model_with_a_tied_head(tmp_path):
    model = tiny.model("gpt2")
    model.transformer.save_pretrained(tmp_path)
    expected = model(**GIVEN).logits
    with function(model, tmp_path) as f:
        torch.testing.assert_close(f(**GIVEN).logits, expected)


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"w1": None}, "can't make model.layers.0.mlp.experts.gate_up_proj"),
        ({"w2": None}, r"down_proj is \(3, 32, 48\)"),
        ({"w2": torch.ones(32, 48).char()}, "down_proj is I8.*quantised"),
    ],
)
def test_a_missing_or_quantised_expert_is_refused(tmp_path, changes, says):
    model, file = tiny.model("mixtral"), tmp_path / "model.safetensors"
    model.save_pretrained(tmp_path)
    expert, saved = "model.layers.0.block_sparse_moe.experts.2", files.load_file(file)
    saved |= {f"{expert}.{name}.weight": tensor for name, tensor in changes.items()}
    files.save_file({name: x.clone() for name, x in saved.items() if x is not None}, file)
    with pytest.raises(ape.ApeError, match=says):
        function(model, tmp_path)
