"""Decoding with convolutions' and recurrences' state, against the models' own calls."""

import copy
from unittest.mock import Mock

import pytest

import ape
from ape.errors import InputError
from ape.graph.graph import program_of
from tests import made_up
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.test_caches import IDS, plan_for
from tests.frontends.torch.huggingface.test_generation import Kernels, generation
from tests.frontends.torch.huggingface.tiny import hf, torch
from tests.frontends.torch.test_native import estimate_of
from tests.frontends.torch.test_state import GPU, needs_cuda


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def decoding(folder, kind, cache, device="cpu", batch=2, **changes):
    path = tiny.write(folder, kind, **changes)
    return generation.build_step(path, "decode", batch, 12, cache=cache, device=device)


def cache_in(arguments):
    """Its keyword depends on the model, and on the version of transformers."""
    (item,) = ((name, each) for name, each in arguments.items() if isinstance(each, hf.Cache))
    return item


def after_prompt(step, room=16):
    """The keyword, and a cache that the model itself has filled."""
    config = step.model.config
    cache = (
        hf.StaticCache(config, room) if step.cache == "static" else hf.DynamicCache(config=config)
    )
    name, _ = cache_in(step.arguments())
    step.model(IDS[:, :12], use_cache=True, **{name: cache})
    return name, cache


def tensors_of(cache):
    found = {}
    for index, layer in enumerate(cache.layers):
        found |= {f"{index}_{name}": getattr(layer, name, None) for name in ("keys", "values")}
        for name in ("conv_states", "recurrent_states"):
            found |= {f"{index}_{name}_{i}": t for i, t in getattr(layer, name, {}).items()}
    return {name: tensor for name, tensor in found.items() if tensor is not None}


@pytest.mark.parametrize(
    ("kind", "cache"),
    [(kind, "dynamic" if kind.startswith("mamba") else "static") for kind in tiny.RECURRENT],
)
def test_state_advances_in_place_as_the_models_does(tmp_path, kind, cache):
    step = decoding(tmp_path, kind, cache)
    name, ours = after_prompt(step)
    theirs = copy.deepcopy(ours)
    graph = ape.from_torch(step.model, IDS[:, :1], {name: ours, "use_cache": True})
    assert len(graph.inputs) == len(graph.outputs) == 1
    written = {node.args[0] for node in program_of(graph).nodes if node.job.overwrites}
    assert written >= {f"{name}_{key}" for key in tensors_of(ours)}
    with ape.function(graph, plan_for(graph)) as f:
        for token in IDS[:, 12:14].split(1, dim=1):
            actual = f(token, use_cache=True, **{name: ours})
            expected = step.model(token, use_cache=True, **{name: theirs})
            torch.testing.assert_close(actual.logits, expected.logits)
            state = {key: f.state()[f"{name}_{key}"] for key in tensors_of(theirs)}
            torch.testing.assert_close(state, tensors_of(theirs))


@pytest.mark.parametrize("kind", ["jamba", "qwen3_next", "falcon_h1"])
def test_beside_growing_keys_state_is_an_argument_and_is_left_as_it_was(tmp_path, kind):
    step = decoding(tmp_path, kind, "dynamic")
    name, ours = after_prompt(step)
    theirs = copy.deepcopy(ours)
    for token in IDS[:, 12:14].split(1, dim=1):
        graph = ape.from_torch(step.model, token, {name: ours, "use_cache": True})
        with ape.function(graph, plan_for(graph)) as f:
            actual = f(token, use_cache=True, **{name: ours})
        torch.testing.assert_close(tensors_of(ours), tensors_of(theirs))
        expected = step.model(token, use_cache=True, **{name: theirs})
        torch.testing.assert_close(actual.logits, expected.logits)
        _, ours = cache_in(actual)
        torch.testing.assert_close(tensors_of(ours), tensors_of(theirs))


@pytest.mark.gpu
@needs_cuda
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_hybrid_decodes_on_a_gpu(tmp_path, cache):
    step = decoding(tmp_path, "falcon_h1", cache)
    name, ours = after_prompt(step)
    theirs, token = copy.deepcopy(ours), IDS[:, 12:13]
    graph = ape.from_torch(step.model, token, {name: ours, "use_cache": True})
    plan = made_up.plan_for(graph, GPU)
    with ape.function(graph, plan) as f:
        actual = f(token, use_cache=True, **{name: ours})
        expected = step.model(token, use_cache=True, **{name: theirs})
        if cache == "static":
            state = {key: f.state()[f"{name}_{key}"] for key in tensors_of(theirs)}
        else:
            state = tensors_of(cache_in(actual)[1])
    torch.testing.assert_close(
        (actual.logits, state), (expected.logits, tensors_of(theirs)), rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["mamba", "qwen3_next", "falcon_h1", "nemotron_h"])
def test_with_no_weights_the_cache_is_as_large_as_a_real_prompt_leaves_it(tmp_path, kind, cache):
    name, real = after_prompt(decoding(tmp_path, kind, cache, dtype="bfloat16"), room=13)
    samples = decoding(tmp_path, kind, cache, "meta", dtype="bfloat16").graph().samples
    ours = {
        key: (t.shape, t.dtype) for key, t in samples.items() if key.startswith(name) and t.ndim
    }
    assert ours == {f"{name}_{key}": (t.shape, t.dtype) for key, t in tensors_of(real).items()}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["mamba", "qwen3_next", "granitemoehybrid"])
def test_the_passes_over_the_state_and_the_peak_are_an_eager_calls(
    tmp_path, monkeypatch, kind, cache
):
    step = decoding(tmp_path, kind, cache, batch=64)
    graph, arguments = step.graph(), step.arguments()
    tensors = tensors_of(cache_in(arguments)[1])
    with Kernels() as ours:
        data = models.evaluate(graph)
    for node in program_of(graph).nodes:  # `evaluate` copies state to write it
        ours.counts["clone", data[node.outputs[0]].shape] -= bool(node.job.overwrites)
    with Kernels() as theirs:
        step.model(**arguments)
    shapes = {tensor.shape for key, tensor in tensors.items() if "states" in key}
    differences = (ours.counts - theirs.counts) + (theirs.counts - ours.counts)
    assert not [(op, shape) for op, shape in differences if shape in shapes]
    assert ours.counts["mm", (64, 32)] == theirs.counts["mm", (64, 32)] > 0

    arguments = step.arguments()
    tracker = pytest.importorskip("torch.distributed._tools.mem_tracker").MemTracker()
    # Its hook for a backward pass fails if a module is given a view of a weight.
    monkeypatch.setattr("torch.distributed._tools.mod_tracker.register_multi_grad_hook", Mock())
    tracker.track_external(step.model, *tensors_of(cache_in(arguments)[1]).values())
    with tracker:
        step.model(**arguments)
    tracked = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    assert estimate_of(graph).peak_nbytes == pytest.approx(tracked, rel=0.02)


def test_experts_in_float32_decode_with_no_weights(tmp_path):
    samples = decoding(tmp_path, "inkling_text", "static", "meta").graph().samples
    (keys,) = (sample for name, sample in samples.items() if name.endswith("_0_keys"))
    assert (keys.shape, keys.dtype) == ((2, 2, 6, 8), torch.float32)


def test_a_model_that_replaces_its_state_is_refused(tmp_path):
    step = decoding(tmp_path, "mamba", "dynamic")
    name, cache = after_prompt(step)

    def replace_state(_, args, kwargs):
        states = kwargs[name].layers[0].recurrent_states
        states[0] = states[0] * 2

    step.model.register_forward_pre_hook(replace_state, with_kwargs=True)
    with pytest.raises(InputError, match=r"puts a new tensor in .*0_recurrent_states_0"):
        ape.from_torch(step.model, IDS[:, :1], {name: cache, "use_cache": True})
