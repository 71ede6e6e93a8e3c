"""One step of a transformers language model, from its configuration alone. See docs/llm.md."""

from dataclasses import replace
from typing import Literal

from ape.errors import InputError
from ape.frontends.torch.entry import require_transformers
from ape.graph.graph import Graph


def graph(
    config: str | None = None,
    phase: Literal["prefill", "decode", "train"] = "prefill",
    batch: int = 1,
    tokens: int = 512,
    dtype: Literal["bfloat16", "float16", "float32"] | None = None,
    cache: Literal["dynamic", "static"] = "dynamic",
    experts: Literal["grouped_mm", "batched_mm"] | None = None,
    optimizer: Literal["adamw", "fused-adamw", "sgd"] | None = None,
    autocast: bool = False,
    checkpoint: bool = False,
) -> Graph:
    if config is None or not str(config).strip():
        raise InputError(
            "it needs a model's configuration: a name on the Hugging Face Hub, a model's folder or "
            "a config.json, as in --set config=openai-community/gpt2"
        )
    require_transformers()
    from ape.frontends.torch.huggingface.generation import build_step
    from ape.frontends.torch.huggingface.training import training_graph

    if phase != "train" and (optimizer or autocast or checkpoint):
        raise InputError("the settings optimizer, autocast and checkpoint are for phase=train")
    if phase == "train" and cache != "dynamic":
        raise InputError("a training step has no cache, so the setting cache would do nothing")
    dtype = dtype or ("float32" if autocast else None)  # mixed precision keeps weights in that
    step = build_step(config, phase, batch, tokens, dtype, cache, experts)
    chosen = step.chosen_settings()
    if phase != "train":
        return replace(step.graph(), settings=chosen)
    chosen["optimizer"] = optimizer = optimizer or "adamw"
    return replace(training_graph(step, optimizer, autocast, checkpoint), settings=chosen)
