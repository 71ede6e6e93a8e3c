"""A transformers model and its caches, in a form that export takes.

A static or purely recurrent cache that has its tensors becomes buffers of the model. Any other
cache is an ordinary argument, and the call returns a new one.
"""

import contextlib
import copy
import dataclasses
import inspect
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.utils import _pytree as pytree
from transformers import Cache, cache_utils

from ape.errors import InputError
from ape.frontends.torch.attributes import Snapshot
from ape.frontends.torch.huggingface import static_caches
from ape.frontends.torch.huggingface.eager_branches import eager_branches, remaining_differences
from ape.frontends.torch.huggingface.flat_caches import (
    GROWING_LAYERS,
    FlatCache,
    flatten,
    layers_of,
    map_caches,
    unflatten,
)
from ape.frontends.torch.portable import scratch_copy
from ape.graph.dicts.dag import Key, Value, sorted_nodes
from ape.graph.graph import Calling, Graph
from ape.graph.protocols import Data


@dataclass(frozen=True)
class ResidentCache:
    """Stands for a cache that the graph holds as state, in results and in later calls."""

    name: str


pytree.register_pytree_node(
    ResidentCache,
    lambda cache: ([], cache.name),
    lambda _, name: ResidentCache(name),
    serialized_type_name="ape.ResidentCache",
    flatten_with_keys_fn=lambda cache: ([], cache.name),
)


def is_needed(model: torch.nn.Module, args: Any, kwargs: Any) -> bool:
    parts = (*pytree.tree_leaves((args, kwargs), _is_cache), *model.modules())
    return any(isinstance(part, Cache | transformers.PreTrainedModel) for part in parts)


class Adapter:
    """Export `model`, `args` and `kwargs` under `tracing`, and pass the graph to `finish`."""

    def __init__(self, model: torch.nn.Module, args: Any, kwargs: Any) -> None:
        named = _by_name(model, args, kwargs)
        self._notes = remaining_differences(model, named)
        self._has_padding_mask = any(
            name.endswith("attention_mask") and getattr(mask, "ndim", None) == 2
            for name, mask in named.items()
        )
        self._names = {id(value): name for name, value in named.items()}
        self._given: list[_GivenCache] = []
        self._hooks = _Hooks()
        self.model = _with_own_hooks_and_buffers(model)
        self.model.register_forward_pre_hook(self._hooks.before, prepend=True, with_kwargs=True)
        self.model.register_forward_hook(self._hooks.after)
        self.args, self.kwargs = map_caches(Cache, self._adapt, (args, kwargs))

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(eager_branches())
            for module in self.model.modules():
                if getattr(module, "rope_type", None) == "longrope":
                    stack.enter_context(_without_state(module))
            yield

    def finish(self, graph: Graph) -> Graph:
        native = graph.native
        if native:
            kept_until = {**native.kept_until, **self._last_readers_of_caches(graph)}
            native = dataclasses.replace(native, kept_until=kept_until)
        calling, notes = (
            _CacheCalling(graph.calling, tuple(self._given)),
            (*graph.notes, *self._notes),
        )
        return dataclasses.replace(graph, calling=calling, native=native, notes=notes)

    def _last_readers_of_caches(self, graph: Graph) -> dict[Value, Key]:
        """In the model's own call, a layer's old keys and values are freed as it gets new ones."""
        given = self.args, self.kwargs
        caches = [x for x in pytree.tree_leaves(given, _is_flat) if _is_flat(x)]
        cached = {id(tensor) for cache in caches for tensor in cache.tensors.values()}
        tensors = filter(torch.is_tensor, pytree.tree_leaves(given))
        old = {value for value, t in zip(graph.inputs, tensors, strict=True) if id(t) in cached}
        nodes = sorted_nodes(graph.dag).items() if old else ()
        return {value: key for key, node in nodes for value in node.args if value in old}

    def _adapt(self, cache: Cache) -> FlatCache | ResidentCache:
        name = self._names.get(id(cache), f"cache_{len(self._given)}")
        quantised = any(isinstance(each, cache_utils.QuantizedLayer) for each in layers_of(cache))
        if quantised or getattr(cache, "offloading", False):
            kind = "quantised" if quantised else "offloaded"
            raise InputError(f"`{name}` is {kind}: use a plain DynamicCache or StaticCache")
        flat = flatten(cache)
        is_state = static_caches.can_be_state(cache, self._has_padding_mask)
        self._given.append(
            _GivenCache(name, weakref.ref(cache), is_state, _layout(flat), _versions(flat))
        )
        if not is_state:
            return flat
        own = unflatten(pytree.tree_map(lambda tensor: tensor.detach().clone(), flat))
        static_caches.count_in_tensors(own)
        flat = flatten(own)
        self.model._buffers |= {f"{name}_{key}": tensor for key, tensor in flat.tensors.items()}
        self._hooks.resident[name] = flat.template, tuple(flat.tensors)
        return ResidentCache(name)


class _Hooks:
    """They give `forward` real caches, and flatten those that it returns."""

    def __init__(self) -> None:
        self.resident: dict[str, tuple[Any, tuple[str, ...]]] = {}  # a template, and its tensors
        self._in_use: dict[Cache, ResidentCache] = {}  # by the cache that `forward` has

    def before(self, model: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        self._in_use = {}

        def around_buffers(resident: ResidentCache) -> Cache:
            template, keys = self.resident[resident.name]
            tensors = {key: model._buffers[f"{resident.name}_{key}"] for key in keys}
            cache = unflatten(FlatCache(template, tensors))
            self._in_use[cache] = resident
            return cache

        given = map_caches(FlatCache, _writable, (args, kwargs))
        return map_caches(ResidentCache, around_buffers, given)

    def after(self, model: torch.nn.Module, args: Any, result: Any) -> Any:
        for cache, resident in self._in_use.items():
            for key, tensor in flatten(cache).tensors.items():
                if tensor is not model._buffers.get(f"{resident.name}_{key}"):
                    raise InputError(
                        f"the model puts a new tensor in `{resident.name}` ({key}), and a graph "
                        "keeps only what is written in place"
                    )
        return map_caches(Cache, lambda c: self._in_use.get(c) or flatten(c), result)


@dataclass(frozen=True)
class _GivenCache:
    """A cache among the arguments that the graph was made with."""

    name: str
    original: weakref.ref[Cache]
    is_state: bool
    layout: object
    versions: object

    def convert(self, cache: Cache | ResidentCache) -> FlatCache | ResidentCache:
        if isinstance(cache, ResidentCache):
            return cache
        flat = flatten(cache)
        if not self.is_state:
            if _layout(flat) != self.layout:
                raise InputError(
                    f"`{self.name}` differs in kind, batch or length from the cache that the graph "
                    "was made with. To decode token after token with one graph, make it with a "
                    "StaticCache that holds the prompt"
                )
            return flat
        if cache is not self.original():
            raise InputError(
                f"the graph holds its own copy of `{self.name}`, and can't take another: pass the "
                "cache that it was made with, or what the last call returned"
            )
        if _versions(flat) != self.versions:
            warnings.warn(
                f"`{self.name}` has changed since the graph was made, and the graph's copy hasn't",
                stacklevel=1,
            )
        return ResidentCache(self.name)


@dataclass(frozen=True)
class _CacheCalling(Calling):
    inner: Calling
    given: tuple[_GivenCache, ...]

    def inputs(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if self.given:
            expected = iter(self.given)

            def convert(cache: Cache | ResidentCache) -> object:
                match = next(expected, None)
                return match.convert(cache) if match else cache

            args, kwargs = map_caches(Cache | ResidentCache, convert, (args, dict(kwargs)))
        return self.inner.inputs(args, kwargs)

    def result(self, outputs: list[Data]) -> Any:
        return map_caches(FlatCache, unflatten, self.inner.result(outputs))


def _is_cache(thing: object) -> bool:
    return isinstance(thing, Cache)


def _is_flat(thing: object) -> bool:
    return isinstance(thing, FlatCache)


def _by_name(model: torch.nn.Module, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**dict(zip(inspect.signature(model.forward).parameters, args, strict=False)), **kwargs}


def _with_own_hooks_and_buffers(model: torch.nn.Module) -> torch.nn.Module:
    """A shallow copy. A wrapper would change the paths of the modules and parameters."""
    clone = object.__new__(type(model))
    for name, value in vars(model).items():
        is_own = name == "_buffers" or (name.startswith("_forward") and "hooks" in name)
        vars(clone)[name] = copy.copy(value) if is_own else value
    if vars(model).get("_compiled_call_impl"):  # which is bound to the original
        clone.compile()
    return clone


@contextlib.contextmanager
def _without_state(rotary: torch.nn.Module) -> Iterator[None]:
    """LongRoPE sets a buffer afresh in each call, which export would take for an update."""
    snapshots: list[Snapshot] = []
    with (
        rotary.register_forward_pre_hook(lambda *_: snapshots.append(Snapshot(rotary))),
        rotary.register_forward_hook(lambda *_: snapshots.pop().restore()),
    ):
        yield


def _writable(flat: FlatCache) -> Cache:
    """A cache that `forward` can update without changing the graph's inputs."""
    growing = [layer for layer in layers_of(unflatten(flat)) if type(layer) in GROWING_LAYERS]
    only_read = {id(tensor) for layer in growing for tensor in (layer.keys, layer.values)}
    return unflatten(pytree.tree_map(lambda t: t if id(t) in only_read else scratch_copy(t), flat))


def _layout(flat: FlatCache) -> object:
    return flat.template, [tensor.shape for tensor in flat.tensors.values()]


def _versions(flat: FlatCache) -> object:
    return [(id(t), t.is_inference() or t._version) for t in flat.tensors.values()]
