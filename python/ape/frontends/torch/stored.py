"""Weights that stay in safetensors files until the machine that needs each one loads it."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from ape.errors import InputError, MissingExtraError
from ape.files import PathLike
from ape.frontends.torch.safetensors_files import PLAIN_FLOATS, SavedTensor, tensors_in
from ape.graph.dicts.dag import Value
from ape.graph.graph import Graph
from ape.graph.state import Deferred


def with_stored_weights(model: torch.nn.Module | None, graph: Graph, source: PathLike) -> Graph:
    """The graph with a loader for each weight that has no data. State is loaded at once."""
    if importlib.util.find_spec("safetensors") is None:
        raise MissingExtraError("safetensors isn't installed. Run: pip install safetensors")
    dataless = graph.dataless.difference(graph.inputs)
    if not (missing := [value for value in graph.samples if value in dataless]):
        raise InputError("`weights` is for a model on the meta device, and this one has its own")
    saved = tensors_in(source)
    try:
        loaders = _loaders(graph, missing, saved, source)
    except InputError:
        if not _is_from_transformers(model):
            raise
        from ape.frontends.torch.huggingface.checkpoints import converted

        loaders = _loaders(graph, missing, converted(model, saved), source)
    state = {value: loaders.pop(value).load() for value in missing if value in graph.updates}
    samples, dataless = {**graph.samples, **state}, graph.dataless.difference(state)
    return replace(graph, samples=samples, dataless=dataless, deferred=loaders)


def _loaders(
    graph: Graph, values: Sequence[Value], saved: Mapping[str, SavedTensor], source: PathLike
) -> dict[Value, Deferred]:
    """A tied weight may be saved under any of its paths."""
    paths, loaders = defaultdict(list), {}
    for known, value in (graph.state_names or {}).items():
        paths[value].append(known)
    for value in values:
        like = graph.samples[value]
        if (path := next(filter(saved.__contains__, paths[value]), None)) is None:
            raise InputError(
                f"{source} has no {graph.names[value]}. "
                "If it isn't saved, give it data before making the graph"
            )
        file, shape, dtype, read = saved[path]
        if like.is_floating_point() and like.itemsize > 1 and dtype not in PLAIN_FLOATS:
            raise InputError(f"{path} is {dtype} in {file}, and ape can't load quantised weights")
        if shape != tuple(like.shape):
            raise InputError(f"{path} is {shape} in {file}, and {tuple(like.shape)} in the model")
        loaders[value] = Deferred(partial(_load, read, like.dtype, like.stride()))
    return loaders


def _is_from_transformers(model: object) -> bool:
    loaded = sys.modules.get("transformers.modeling_utils")
    is_recent = "transformers.core_model_loading" in sys.modules
    return loaded is not None and is_recent and isinstance(model, loaded.PreTrainedModel)


def _load(
    read: Callable[[], torch.Tensor], dtype: torch.dtype, strides: Sequence[int]
) -> torch.Tensor:
    """A copy in the model's dtype, so that no call waits for a page of the file."""
    stored = read()
    return torch.empty_strided(stored.shape, strides, dtype=dtype, device="cpu").copy_(stored)
