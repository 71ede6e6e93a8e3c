"""One step of a transformers language model, from its configuration alone. See docs/llm.md."""

from typing import Literal

from ape.errors import InputError
from ape.frontends.torch.entry import require_transformers
from ape.graph.graph import Graph


def graph(
    config: str | None = None,
    phase: Literal["prefill", "decode"] = "prefill",
    batch: int = 1,
    tokens: int = 512,
    dtype: Literal["bfloat16", "float16", "float32"] | None = None,
    cache: Literal["dynamic", "static"] = "dynamic",
    experts: Literal["grouped_mm", "batched_mm"] | None = None,
) -> Graph:
    if config is None or not str(config).strip():
        raise InputError(
            "it needs a model's configuration: a name on the Hugging Face Hub, a model's folder or "
            "a config.json, as in --set config=openai-community/gpt2"
        )
    require_transformers()
    from ape.frontends.torch.huggingface.generation import build_step

    return build_step(config, phase, batch, tokens, dtype, cache, experts).graph()
