"""The call of a language model that `generate` makes for a prompt, or for one more token."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import torch
import transformers
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode
from transformers import cache_utils

from ape.errors import InputError, summarise
from ape.files import PathLike
from ape.frontends.memory import check_inputs_fit
from ape.frontends.torch.entry import from_torch
from ape.frontends.torch.explaining import source_line
from ape.frontends.torch.huggingface.configuration import position_limit, read_configuration
from ape.frontends.torch.huggingface.eager_branches import eager_branches
from ape.frontends.torch.huggingface.flat_caches import (
    GROWING_LAYERS,
    has_keys,
    is_filled,
    layers_of,
    recurrent_states,
)
from ape.graph.graph import Graph

# Any other kind may name a kernel on the Hub, which is remote code.
_ATTENTION_KINDS = (None, "eager", "sdpa")
_PLAIN_LAYERS = (*GROWING_LAYERS, cache_utils.LinearAttentionLayer)
_GIVEN_POSITIONS = "The call is given positions and a mask, as `generate` gives them."


@dataclass(frozen=True)
class GenerationStep:
    """`step.model(**step.arguments())`, under `torch.no_grad`, is the call that is profiled."""

    model: transformers.PreTrainedModel
    phase: str
    batch: int
    tokens: int
    cache: str
    notes: tuple[str, ...]

    def graph(self) -> Graph:
        try:
            graph = from_torch(self.model, kwargs=self.arguments())
        except InputError as error:
            reads_a_value = isinstance(error.__cause__, GuardOnDataDependentSymNode)
            if (self.phase, self.cache) != ("decode", "static") or not reads_a_value:
                raise
            graph = self._graph_with_positions()
        return dataclasses.replace(graph, notes=(*self.notes, *graph.notes))

    def _graph_with_positions(self) -> Graph:
        """For a model that makes its default positions or mask from the cache's length in Python.

        A static cache's length is a tensor, so a trace can't follow that. `generate` passes both.
        """
        arguments = self.arguments()
        ids = arguments["input_ids"]
        arguments["position_ids"] = torch.full_like(ids, self.tokens)
        arguments["attention_mask"] = ids.new_ones((self.batch, self.tokens + 1))
        try:
            graph = from_torch(self.model, kwargs=arguments)
        except InputError as error:
            dataclasses.replace(self, cache="dynamic").graph()  # if this fails, it isn't the cache
            raise InputError(
                f"in transformers {transformers.__version__}, {type(self.model).__name__} reads a "
                "static cache's length, which is a tensor, as a Python number. No graph can hold "
                f"that, so use cache=dynamic{source_line(error.__cause__ or error)}"
            ) from error
        notes = (note for note in graph.notes if not note.startswith("`attention_mask`"))
        return dataclasses.replace(graph, notes=(_GIVEN_POSITIONS, *notes))

    def chosen_settings(self) -> dict[str, str]:
        """The values in use for the settings that may be left to the configuration."""
        chosen = {"dtype": str(self.model.dtype).removeprefix("torch.")}
        if _has_experts(self.model):
            kind = self.model.config.get_text_config(decoder=True)._experts_implementation
            chosen["experts"] = "grouped_mm" if kind == "auto" else kind
        return chosen

    def arguments(self) -> dict[str, Any]:
        """Keywords for one call, with a new cache, since a call changes its cache.

        There is no `attention_mask`: transformers drops one that has no padding.
        """
        arguments = {
            "input_ids": self.token_ids(),
            self._cache_keyword: self._new_cache(),
            "use_cache": True,
        }
        if self._takes("logits_to_keep"):
            arguments["logits_to_keep"] = 1
        return arguments

    def token_ids(self) -> torch.Tensor:
        shape = (self.batch, 1 if self.phase == "decode" else self.tokens)
        vocabulary = self.model.get_input_embeddings().num_embeddings
        seeded = torch.Generator().manual_seed(0)
        ids = torch.randint(vocabulary, shape, generator=seeded, device="cpu")
        return ids if self.model.device.type == "meta" else ids.to(self.model.device)

    def _takes(self, keyword: str) -> bool:
        return keyword in inspect.signature(self.model.forward).parameters

    @property
    def _cache_keyword(self) -> str:
        """Later versions of transformers have one name for it."""
        if self._takes("cache_params") and self.model._supports_default_dynamic_cache():
            return "cache_params"
        return "cache" if self._takes("cache") else "past_key_values"

    def _new_cache(self) -> transformers.Cache:
        if self.cache == "static":
            cache = transformers.StaticCache(self.model.config, max_cache_len=self.tokens + 1)
        else:
            cache = transformers.DynamicCache(config=self.model.config)
        if self.phase == "decode":
            for layer, like in zip(layers_of(cache), self._layers_after_one_token, strict=True):
                if has_keys(like):
                    self._fill_keys(layer, (like.keys, like.values))
                if recurrent_states(like):
                    self._fill_states(layer, like)
        return cache

    def _random(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        """A batch of that shape. Integers may be token ids, so they are all 0."""
        empty = torch.empty((self.batch, *shape), dtype=like.dtype, device=self.model.device)
        if empty.is_meta:
            return empty
        return empty.normal_() if empty.is_floating_point() else empty.zero_()

    def _counter(self) -> torch.Tensor:
        """It keeps its value beside a model that has none."""
        device = self.model.device
        return torch.tensor(self.tokens, device="cpu" if device.type == "meta" else device)

    def _fill_states(self, layer: Any, like: Any) -> None:
        for update, states in (
            (layer.update_conv_state, like.conv_states),
            (layer.update_recurrent_state, like.recurrent_states),
        ):
            for index, state in states.items():
                if state is not None:
                    update(self._random(state, state.shape[1:]), state_idx=index)
        if hasattr(layer, "cumulative_length_linear"):  # in later versions of transformers
            layer.cumulative_length_linear = self._counter()

    def _fill_keys(self, layer: Any, likes: Sequence[torch.Tensor]) -> None:
        def random(like: torch.Tensor, length: int) -> torch.Tensor:
            return self._random(like, (like.shape[1], length, like.shape[3]))

        layer.lazy_initialization(*(random(like, 0) for like in likes))
        if self.cache == "static":
            length = layer.max_cache_len
            layer.cumulative_length = self._counter()
            if layer.is_sliding:
                layer.cumulative_length_int = self.tokens
        elif layer.is_sliding:
            length = min(self.tokens, layer.sliding_window - 1)
            layer.cumulative_length = self.tokens
        else:
            length = self.tokens
        layer.keys, layer.values = (random(like, length) for like in likes)

    @cached_property
    def _layers_after_one_token(self) -> list[Any]:
        """They show what the model keeps. Configurations don't state its shapes in any one way."""
        name, cache = type(self.model).__name__, transformers.DynamicCache(config=self.model.config)
        if not self.model._supports_default_dynamic_cache():
            raise InputError(f"{name} keeps its state in a form of its own, so ape can't decode")
        if others := [layer for layer in layers_of(cache) if type(layer) not in _PLAIN_LAYERS]:
            raise InputError(
                f"{name} keeps a {type(others[0]).__name__} in its cache, and ape can make up only "
                "keys, values and recurrent states, so it can't decode with this model"
            )
        ids = torch.zeros((1, 1), dtype=torch.long, device=self.model.device)
        try:
            with torch.no_grad(), eager_branches(), _MetaIsFalse():
                self.model(input_ids=ids, use_cache=True, **{self._cache_keyword: cache})
        except Exception as error:
            raise InputError(f"{name} fails on one token: {summarise(error)}") from error
        if not is_filled(cache):
            raise InputError(
                f"{name} doesn't fill transformers' cache, so ape can't decode with it"
            )
        return layers_of(cache)


class _MetaIsFalse(TorchFunctionMode):  # type: ignore[misc]
    """Rotary embeddings ask whether a position is past some limit, and the first is past none."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is torch.Tensor.__bool__ and args[0].is_meta:
            return False
        return function(*args, **(kwargs or {}))


def build_step(
    config: PathLike,
    phase: str = "prefill",
    batch: int = 1,
    tokens: int = 512,
    dtype: str | None = None,
    cache: str = "dynamic",
    experts: str | None = None,
    *,
    device: torch.device | str = "meta",
) -> GenerationStep:
    """The built-in graph `llm` for these settings. On a real device, the weights are random."""
    for name, count in (("batch", batch), ("tokens", tokens)):
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
            raise InputError(f"the setting {name} must be a whole number from 1 up, not {count!r}")
    whole = read_configuration(config)
    text = whole.get_text_config(decoder=True)
    _check_length(config, text, phase, tokens)
    check_inputs_fit({"input_ids": 8 * batch * (1 if phase == "decode" else tokens)})

    notes = []
    if (chosen := dtype or whole.dtype or text.dtype) is None:
        chosen = "float32"
        notes.append("The configuration names no dtype, so this is float32; `dtype` sets another.")
    if type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        factory, used = transformers.AutoModelForCausalLM, text
        if text is not whole:
            notes.append("This is the text model alone, without the other parts' weights.")
    else:
        factory, used = transformers.AutoModelForImageTextToText, whole
        notes.append("The prompt is all text, so the other parts hold memory and take no time.")
    if (attention := used._attn_implementation) not in _ATTENTION_KINDS:
        notes.append(f"Attention is PyTorch's own, in place of the configuration's {attention}.")
        attention = None
    options = {"attn_implementation": attention, "experts_implementation": experts}
    try:
        with torch.device(device):
            model = factory.from_config(used, dtype=chosen, trust_remote_code=False, **options)
    except Exception as error:
        raise InputError(f"transformers can't build {config}: {summarise(error)}") from error
    if experts and not _has_experts(model):
        raise InputError(f"{config} has no experts, so the setting experts would do nothing")
    if phase == "decode" and not experts:
        _use_decoding_experts(model)
    return GenerationStep(model.eval(), phase, int(batch), int(tokens), cache, tuple(notes))


def _check_length(
    source: PathLike, config: transformers.PreTrainedConfig, phase: str, tokens: int
) -> None:
    if (limit := position_limit(config)) is None:
        return
    # The new token needs a row of its own in a table of positions, which rotary models don't have.
    most = limit - (phase == "decode" and not getattr(config, "rope_parameters", None))
    if tokens > most:
        raise InputError(
            f"tokens={tokens} is past the limit of {source}, which has {limit} positions: "
            f"the most for {phase} is {most}"
        )


def _has_experts(model: torch.nn.Module) -> bool:
    return any("expert" in name for name, _ in model.named_modules())


def _use_decoding_experts(model: transformers.PreTrainedModel) -> None:
    """Where `grouped_mm` is the default, `generate` on a GPU leaves it after the prompt."""
    kinds = model.get_experts_implementation()
    if "grouped_mm" in kinds.values():
        model.set_experts_implementation(
            {part: "batched_mm" if kind == "grouped_mm" else kind for part, kind in kinds.items()}
        )
