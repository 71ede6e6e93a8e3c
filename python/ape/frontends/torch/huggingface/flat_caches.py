"""transformers' caches as pytrees: their tensors, and a template of all else that they hold."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree
from transformers import cache_utils

# Later versions of transformers have this for a layer that shares another's keys, or needs none.
_EMPTY = (cache_utils.DummyLayer,) if hasattr(cache_utils, "DummyLayer") else ()
_PARTS = (
    *_EMPTY,
    cache_utils.Cache,
    cache_utils.CacheLayerMixin,
    cache_utils.LinearAttentionCacheLayerMixin,
)
# The kinds in a DynamicCache whose keys and values are only ever replaced by longer ones.
GROWING_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
_WINDOW = "_sliding_window_tensor"  # a layer's `sliding_window` again, which no model reads


class _Object(NamedTuple):
    """A cache, a layer or a container in a template."""

    kind: type
    items: tuple[tuple[Any, Any], ...]


class _Tensor(NamedTuple):
    name: str


@dataclass(frozen=True)
class FlatCache:
    template: _Object
    tensors: Mapping[str, torch.Tensor]


def flatten(cache: cache_utils.Cache) -> FlatCache:
    tensors: dict[str, torch.Tensor] = {}

    def template_of(thing: Any, path: tuple[object, ...]) -> Any:
        items: Iterable[tuple[Any, Any]]
        if isinstance(thing, torch.Tensor):
            name = "_".join(str(key) for key in path if key != "layers")
            tensors[name] = thing
            return _Tensor(name)
        if isinstance(thing, torch.device):
            return torch.device  # it follows the tensors
        if isinstance(thing, _PARTS):
            items = sorted((k, None if k == _WINDOW else v) for k, v in vars(thing).items())
        elif type(thing) in (dict, list, tuple):
            items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        else:
            return thing
        return _Object(type(thing), tuple((k, template_of(v, (*path, k))) for k, v in items))

    return FlatCache(template_of(cache, ()), tensors)


def unflatten(flat: FlatCache) -> cache_utils.Cache:
    """A new cache around the same tensors."""

    def build(template: Any) -> Any:
        if isinstance(template, _Tensor):
            return flat.tensors[template.name]
        if not isinstance(template, _Object):
            return template
        items = {key: build(item) for key, item in template.items}
        if not issubclass(template.kind, _PARTS):
            return items if template.kind is dict else template.kind(items.values())
        if items.get("device") is torch.device:
            leaves = pytree.tree_leaves([items.get("keys"), *items.values()])
            items["device"] = next((t.device for t in leaves if torch.is_tensor(t)), None)
        if _WINDOW in items:
            items[_WINDOW] = torch.full((), items["sliding_window"])
        part: object = object.__new__(template.kind)
        vars(part).update(items)
        return part

    return build(flat.template)


def map_caches(kind: Any, convert: Callable[[Any], Any], tree: Any) -> Any:
    """`tree`, with each cache of that kind converted. Without any, it is the very same object."""
    leaves, nesting = pytree.tree_flatten(tree, is_leaf=lambda leaf: isinstance(leaf, kind))
    if not any(isinstance(leaf, kind) for leaf in leaves):
        return tree
    return nesting.unflatten([convert(x) if isinstance(x, kind) else x for x in leaves])


def layers_of(cache: cache_utils.Cache) -> list[Any]:
    """The layers that can hold anything."""
    if isinstance(cache, cache_utils.EncoderDecoderCache):
        return [*layers_of(cache.self_attention_cache), *layers_of(cache.cross_attention_cache)]
    return [layer for layer in getattr(cache, "layers", ()) if not isinstance(layer, _EMPTY)]


def recurrent_states(layer: Any) -> list[torch.Tensor]:
    """What the layer's convolutions and recurrences have kept of earlier tokens."""
    if not is_recurrent(layer) or not any(layer.has_previous_state.values()):
        return []
    states = (*layer.conv_states.values(), *layer.recurrent_states.values())
    return [state for state in states if state is not None]


def is_recurrent(layer: Any) -> bool:
    """Such a layer may hold keys too. Some versions of transformers give an MLP an unused one."""
    return isinstance(layer, cache_utils.LinearAttentionCacheLayerMixin)


def has_keys(layer: Any) -> bool:
    return isinstance(layer, cache_utils.CacheLayerMixin)


def is_filled(cache: cache_utils.Cache) -> bool:
    """Whether a call has given the cache all of its tensors."""
    layers = layers_of(cache)
    return (
        bool(layers)
        and all(layer.is_initialized for layer in filter(has_keys, layers))
        and any(map(is_recurrent, layers)) == any(map(recurrent_states, layers))
    )


pytree.register_pytree_node(
    FlatCache,
    lambda flat: (list(flat.tensors.values()), (flat.template, tuple(flat.tensors))),
    lambda tensors, context: FlatCache(context[0], dict(zip(context[1], tensors, strict=True))),
    serialized_type_name="ape.FlatCache",
    flatten_with_keys_fn=lambda flat: (
        [(pytree.MappingKey(name), tensor) for name, tensor in flat.tensors.items()],
        (flat.template, tuple(flat.tensors)),
    ),
)
