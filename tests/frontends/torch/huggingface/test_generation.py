"""The built-in graph `llm`, against what `generate` does with the same model."""

import copy
import inspect
from collections import Counter

import pytest

import ape
from ape.errors import InputError
from ape.graph.graph import program_of
from tests.frontends.torch import models
from tests.frontends.torch.huggingface import tiny
from tests.frontends.torch.huggingface.tiny import torch

generation = pytest.importorskip("ape.frontends.torch.huggingface.generation")

# These allocate, or give a few indices that the model may not use, and the graph then leaves out.
UNTIMED = {"lift_fresh", "empty_like", "zeros_like", "arange", "clamp", "unsafe_view"}


class Kernels(torch.utils._python_dispatch.TorchDispatchMode):
    """Counts the ops that compute, with their results' shapes."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        name = op._schema.name.removeprefix("aten::").strip("_")
        first = result[0] if isinstance(result, tuple | list) else result
        if not op.is_view and name not in UNTIMED and getattr(first, "ndim", 0):
            self.counts[name, tuple(first.shape)] += 1
        return result


@pytest.mark.parametrize(
    ("kind", "phase"),
    [
        *(("llama", "prefill"), ("qwen3", "decode"), ("gpt2", "prefill"), ("phi3", "decode")),
        *(("mistral", "decode"), ("gemma3", "prefill"), ("mixtral", "prefill")),
        *(("qwen3_moe", "decode"), ("olmoe", "prefill"), ("gemma4_text", "decode")),
    ],
)
def test_the_graph_has_the_kernels_and_the_results_of_an_eager_call(tmp_path, kind, phase):
    step = generation.build_step(tiny.write(tmp_path, kind), phase, 2, 12, device="cpu")
    step.model(**step.arguments())  # which fills what the model keeps between calls
    arguments = step.arguments()
    graph = ape.from_torch(step.model, kwargs=arguments)
    with Kernels() as ours:
        data = models.evaluate(graph)
    arguments = copy.deepcopy(arguments)
    with torch.no_grad(), Kernels() as theirs:
        expected = step.model(**arguments)
    gathering = Counter({(name, (2, 1, 32)): 1 for name in ("new_empty_strided", "copy")})
    writes = (node for node in program_of(graph).nodes if node.job.overwrites)
    state = Counter(("clone", tuple(data[node.args[0]].shape)) for node in writes)
    # The graph gathers the last token's rows for the head, and `evaluate` copies state to write it.
    assert ours.counts - gathering - state == theirs.counts
    torch.testing.assert_close(models.result_of(graph, data).logits, expected.logits)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_the_steps_are_those_of_generate(tmp_path, cache):
    path = tiny.write(tmp_path, "gemma2")
    steps = [
        generation.build_step(path, phase, 2, 12, cache=cache, device="cpu")
        for phase in ("prefill", "decode")
    ]
    model, seen = steps[0].model, []

    def note(_, args, kwargs, result):
        layers = result.past_key_values.layers
        lengths = [(layer.keys.shape, int(layer.get_seq_length())) for layer in layers]
        seen.append((kwargs["input_ids"].shape, result.logits.shape, lengths))

    model.register_forward_hook(note, with_kwargs=True)
    options = {"min_new_tokens": 2, "max_new_tokens": 2, "cache_implementation": cache}
    model.generate(steps[0].arguments()["input_ids"], **options)
    for step in steps:
        model(**step.arguments())
    assert seen[2:] == seen[:2]


@pytest.mark.parametrize("kind", ["opt", "xglm"])
def test_a_model_with_a_table_of_positions_decodes_with_a_static_cache(tmp_path, kind):
    path = tiny.write(tmp_path, kind)
    step = generation.build_step(path, "decode", 2, 12, cache="static", device="cpu")
    source = inspect.getsource(inspect.getmodule(step.model))
    if "if max_pos > self.weights" in source:  # later versions leave this test out of traces
        with pytest.raises(InputError, match=r"(?s)cache's length.*cache=dynamic.*if max_pos >"):
            step.graph()
        return
    graph = step.graph()
    data = models.evaluate(graph)
    arguments = step.arguments()
    (cache,) = (each for each in arguments.values() if isinstance(each, tiny.hf.Cache))
    (keys,) = (value for value in graph.updates if value.endswith("_0_keys"))
    cache.layers[0].keys.copy_(graph.samples[keys])
    cache.layers[0].values.copy_(graph.samples[keys.replace("_0_keys", "_0_values")])
    expected = step.model(**arguments).logits
    torch.testing.assert_close(data[graph.names[graph.outputs[0]]], expected)
    torch.testing.assert_close(data[graph.names[graph.updates[keys]]], cache.layers[0].keys)


def test_a_large_model_is_loaded_with_real_ids_and_no_weights(tmp_path):
    sizes = {"hidden_size": 16384, "intermediate_size": 1 << 20, "dtype": "float16"}
    path = tiny.write(tmp_path, "llama", **sizes).parent
    graph = ape.load_graph("llm", config=str(path), phase="decode", batch="3", tokens="40")
    weights = graph.samples["model.layers.0.mlp.up_proj.weight"]
    assert (weights.is_meta, weights.dtype, weights.nbytes) == (True, torch.float16, 32 << 30)
    (keys,) = (sample for name, sample in graph.samples.items() if name.endswith("_0_keys"))
    assert keys.shape == (3, 2, 40, 4096)
    assert 0 <= graph.samples["input_ids"].min() <= graph.samples["input_ids"].max() < 64


@pytest.mark.parametrize("phase", ["prefill", "decode"])
@pytest.mark.parametrize("experts", [None, "grouped_mm", "batched_mm"])
def test_experts_are_computed_as_generate_does_or_a_note_says_how(tmp_path, phase, experts):
    path = tiny.write(tmp_path, "olmoe")
    graph = ape.load_graph("llm", config=path, phase=phase, tokens=4, experts=experts)
    labels = {node.job.label for node in program_of(graph).nodes}

    # Later versions of transformers choose in each call, from the GPU and the sizes.
    automatic = not experts and tiny.model("olmoe").config._experts_implementation == "auto"
    batched = experts == "batched_mm" or (not experts and not automatic and phase == "decode")
    assert ("grouped_mm" in labels, "bmm" in labels) == (not batched, batched)
    assert any("may choose batched_mm" in note for note in graph.notes) == automatic
    assert graph.settings["experts"] == ("batched_mm" if batched else "grouped_mm")


def test_the_dtype_is_the_configurations_unless_it_is_set(tmp_path):
    def built(fields, **settings):
        return generation.build_step(tiny.write(tmp_path, "llama", **fields), tokens=4, **settings)

    assert built({"torch_dtype": "bfloat16"}).model.dtype is torch.bfloat16
    assert built({"dtype": "bfloat16"}, dtype="float16").model.dtype is torch.float16
    assert "names no dtype, so this is float32" in built({}).notes[0]


@pytest.mark.parametrize(
    ("fields", "settings", "used"),
    [
        ({}, {}, ("float32", None)),
        ({"dtype": "bfloat16"}, {}, ("bfloat16", None)),
        ({"dtype": "bfloat16"}, {"dtype": "float16"}, ("float16", None)),
        ({"dtype": "bfloat16"}, {"phase": "train", "autocast": True}, ("float32", "adamw")),
    ],
)
def test_the_recorded_settings_are_those_in_use(tmp_path, fields, settings, used):
    path = tiny.write(tmp_path, "llama", **fields)
    recorded = ape.load_graph("llm", config=path, tokens=4, **settings).settings
    assert (recorded["dtype"], recorded["optimizer"], recorded["experts"]) == (*used, None)


def test_a_kernel_from_the_hub_is_not_fetched(tmp_path):
    path = tiny.write(tmp_path, "llama", attn_implementation="someone/attention", dtype="float16")
    step = generation.build_step(path, tokens=4)
    assert step.model.config._attn_implementation == "sdpa"
    assert "someone/attention" in step.notes[0]


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("llama", {"tokens": 65}, "tokens=65 is past the limit .* most for prefill is 64"),
        ("gpt2", {"tokens": 64, "phase": "decode"}, "the most for decode is 63"),
        ("llama", {"batch": "0"}, "batch must be a whole number from 1 up, not 0"),
        ("llama", {"tokens": 2.5}, "tokens must be a whole number"),
        ("llama", {"phase": "train!"}, "phase must be prefill or decode"),
        ("llama", {"dtype": "int4"}, "dtype must be bfloat16 or"),
        ("llama", {"experts": "batched_mm", "tokens": 4}, "has no experts"),
        ("rwkv", {"phase": "decode", "tokens": 4}, "keeps its state in a form of its own"),
        ("recurrent_gemma", {"phase": "decode", "tokens": 4}, "doesn't fill transformers' cache"),
    ],
)
def test_wrong_settings_are_named(tmp_path, kind, settings, cause):
    with pytest.raises(InputError, match=cause):
        ape.load_graph("llm", config=tiny.write(tmp_path, kind), **settings)


@pytest.mark.parametrize(
    ("kind", "phase", "cache"),
    [
        ("llama", "prefill", "dynamic"),
        ("mixtral", "prefill", "static"),
        ("gemma2", "decode", "static"),
        ("gemma4_text", "decode", "static"),
    ],
)
def test_the_graph_is_the_same_with_weights_and_without(tmp_path, kind, phase, cache):
    def nodes(device):
        path = tiny.write(tmp_path, kind)
        graph = generation.build_step(path, phase, 2, 12, cache=cache, device=device).graph()
        return [(node.job.signature, node.args) for node in program_of(graph).nodes]

    assert nodes("meta") == nodes("cpu")


def test_linear_attention_solves_as_an_eager_call_does(tmp_path):
    step = generation.build_step(
        tiny.write(tmp_path, "qwen3_5_text"), "prefill", 2, 12, device="cpu"
    )
    graph = step.graph()
    with Kernels() as ours:
        data = models.evaluate(graph)
    with torch.no_grad(), Kernels() as theirs:
        expected = step.model(**step.arguments())
    assert ours.counts.total() == pytest.approx(theirs.counts.total(), rel=0.1)
    torch.testing.assert_close(models.result_of(graph, data).logits, expected.logits)
