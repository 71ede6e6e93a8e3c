"""transformers' caches as arguments and results, against the models' own calls."""

import copy

import pytest

import ape
from ape.costs.records import Cost
from ape.errors import InputError
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import hf, torch
from tests.frontends.torch.test_native import estimate_of
from tests.made_up import profile_of

IDS = torch.randint(1, 64, (2, 16), generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def plan_for(graph):
    cost = Cost(seconds=1e-3, samples=9)
    return ape.schedule(profile_of(graph, ape.Cluster({"local": {}}), lambda *_: cost, None, True))


def function_of(model, *args, **kwargs):
    graph = ape.from_torch(model, args, kwargs)
    return ape.function(graph, plan_for(graph))


def filled(model, cache, count):
    model(IDS[:, :count], past_key_values=cache)
    return cache


def contents(cache):
    if isinstance(cache, hf.EncoderDecoderCache):
        return [contents(cache.self_attention_cache), contents(cache.cross_attention_cache)]
    return [(layer.keys, layer.values, int(layer.get_seq_length())) for layer in cache.layers]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    assert type(actual.past_key_values) is type(expected.past_key_values)
    torch.testing.assert_close(actual.logits, expected.logits)
    torch.testing.assert_close(contents(actual.past_key_values), contents(expected.past_key_values))


def test_a_cache_that_is_returned_by_default_serves_the_model():
    model = tiny.model("gemma2")
    with function_of(model, IDS[:, :8]) as f:
        actual, expected = f(IDS[:, 4:12]), model(IDS[:, 4:12])
    assert_same(actual, expected)
    assert_same(
        *(model(IDS[:, 12:13], past_key_values=r.past_key_values) for r in (actual, expected))
    )


@pytest.mark.parametrize("kind", ["gpt2", "gemma2"])
def test_a_dynamic_cache_is_an_argument_and_is_left_as_it_was(kind):
    model = tiny.model(kind)
    cache = filled(model, hf.DynamicCache(config=model.config), 8)
    before = copy.deepcopy(cache)
    other = model(IDS[:, 8:]).past_key_values
    with function_of(model, IDS[:, 8:9], past_key_values=cache) as f:
        for given in (cache, other):
            actual = f(IDS[:, :1], past_key_values=given)
            assert_same(actual, model(IDS[:, :1], past_key_values=copy.deepcopy(given)))
        with pytest.raises(InputError, match=r"differs in kind, batch or length.*StaticCache"):
            f(IDS[:, :1], past_key_values=actual.past_key_values)
    torch.testing.assert_close(contents(cache), contents(before), rtol=0, atol=0)
    assert not model._forward_hooks and not model._forward_pre_hooks


@pytest.mark.parametrize(("kind", "prompt"), [("gpt2", 4), ("mistral", 2), ("gemma2", 8)])
def test_a_static_cache_is_state_that_advances_with_each_call(kind, prompt):
    model = tiny.model(kind)
    cache = filled(model, hf.StaticCache(model.config, max_cache_len=16), prompt)
    before, theirs = copy.deepcopy(cache), copy.deepcopy(cache)
    graph = ape.from_torch(model, (IDS[:, :1],), {"past_key_values": cache})
    assert len(graph.inputs) == len(graph.outputs) == 1
    assert "past_key_values_0_keys" in graph.updates
    with ape.function(graph, plan_for(graph)) as f:
        given = cache
        for token in IDS[:, prompt : prompt + 4].split(1, dim=1):
            actual = f(token, past_key_values=given)
            torch.testing.assert_close(actual.logits, model(token, past_key_values=theirs).logits)
            given = actual.past_key_values
        with pytest.raises(InputError, match="holds its own copy"):
            f(token, past_key_values=theirs)
        torch.testing.assert_close(contents(cache), contents(before), rtol=0, atol=0)
        assert not any("past_key_values" in name for name in model.state_dict())
        cache.reset()
        if kind == "gpt2":
            with pytest.warns(UserWarning, match="has changed since the graph was made"):
                f(token, past_key_values=cache)


def test_a_new_static_cache_is_allocated_by_the_call_and_returned():
    model = tiny.model("gemma2")
    cache = hf.StaticCache(model.config, max_cache_len=16)
    with function_of(model, IDS[:, :8], past_key_values=cache) as f:
        f(IDS[:, 8:], past_key_values=cache)
        actual = f(IDS[:, :8], past_key_values=cache)
    assert not cache.is_initialized
    assert_same(actual, model(IDS[:, :8], past_key_values=cache))


def test_a_padded_batch_decodes_past_a_static_window():
    model = tiny.model("mistral")
    cache = filled(model, hf.StaticCache(model.config, max_cache_len=16), 8)
    kwargs = {"attention_mask": IDS[:, :9] > 20, "past_key_values": cache}
    with function_of(model, IDS[:, :1], **kwargs) as f:
        assert_same(f(IDS[:, :1], **kwargs), model(IDS[:, :1], **kwargs))


def test_several_tokens_that_would_move_a_static_window_are_refused():
    model = tiny.model("mistral")
    cache = filled(model, hf.StaticCache(model.config, max_cache_len=16), 4)
    with pytest.raises(InputError, match="3 tokens after 4 would move"):
        ape.from_torch(model, (IDS[:, :3],), {"past_key_values": cache})
    assert type(hf.StaticCache(model.config, 16).layers[0]) is hf.StaticSlidingWindowLayer


def test_a_cache_in_an_attribute_is_refused_and_left_as_it_was():
    wrapper = models.Function(lambda ids: wrapper.inner(ids, past_key_values=wrapper.cache).logits)
    wrapper.inner = tiny.model("gpt2")
    wrapper.cache = filled(wrapper.inner, hf.DynamicCache(), 4)
    keys = wrapper.cache.layers[0].keys
    with pytest.raises(InputError, match=r"reads `self.cache.layers\[0\].keys` and replaces it"):
        ape.from_torch(wrapper, IDS)
    assert wrapper.cache.layers[0].keys is keys


@pytest.mark.parametrize("static", [False, True])
def test_an_encoder_decoder_cache(static):
    config = hf.T5Config(d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2, vocab_size=64)
    model = hf.T5ForConditionalGeneration(config).eval()
    parts = [hf.StaticCache(config, n) if static else hf.DynamicCache() for n in (8, 16)]
    cache, encoded = hf.EncoderDecoderCache(*parts), (model.encoder(IDS).last_hidden_state,)
    model(encoder_outputs=encoded, decoder_input_ids=IDS[:, :3], past_key_values=cache)
    kwargs, theirs = (
        {"encoder_outputs": encoded, "decoder_input_ids": IDS[:, :1]},
        copy.deepcopy(cache),
    )
    with function_of(model, **kwargs, past_key_values=cache) as f:
        for _ in range(1 + static):
            actual, expected = (
                f(**kwargs, past_key_values=cache),
                model(**kwargs, past_key_values=theirs),
            )
            torch.testing.assert_close(actual.logits, expected.logits)
    if not static:
        assert_same(actual, expected)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_dynamic_cache_is_held_once_but_for_the_layer_that_grows(kind):
    model = tiny.model(kind, num_hidden_layers=2)
    cache = model(IDS.repeat(32, 3)).past_key_values
    ids = IDS.repeat(32, 1)[:, :1]
    model(ids, past_key_values=cache)  # until now, a window was a view of the whole prompt's keys
    before = copy.deepcopy(cache)
    estimate = estimate_of(ape.from_torch(model, ids, {"past_key_values": cache}))

    tracker = pytest.importorskip("torch.distributed._tools.mem_tracker").MemTracker()
    tracker.track_external(model, *(t for x in before.layers for t in (x.keys, x.values)))
    with tracker:
        model(ids, past_key_values=before)
    tracked = tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]
    assert estimate.peak_nbytes == pytest.approx(tracked, rel=0.02)


def test_a_run_repeats_a_step_without_overflowing_its_cache():
    model = tiny.model("llama")
    cache = filled(model, hf.StaticCache(model.config, max_cache_len=9), 8)
    graph = ape.from_torch(model, (IDS[:, :1],), {"past_key_values": cache})
    result = ape.run(graph, ape.schedule(ape.profile(graph)), baseline=True)
    assert not result.mismatches
    assert result.record.checked_against == "the graph's own library"
    torch.testing.assert_close(
        result.outputs.logits, model(IDS[:, :1], past_key_values=cache).logits
    )
