"""A cache of fixed size as state, which one graph can advance call after call.

A sliding layer counts its tokens in a Python number, which a trace would fix. The layers here
count in a tensor, and otherwise make the same calls.
"""

from typing import Any

import torch
from transformers import cache_utils

from ape.errors import InputError
from ape.frontends.torch.huggingface.flat_caches import has_keys, is_filled, is_recurrent, layers_of

_HybridWindow = cache_utils.LinearAttentionAndStaticSlidingWindowAttentionLayer
_FIXED_SIZE = (
    cache_utils.StaticLayer,
    cache_utils.StaticSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndStaticFullAttentionLayer,
    _HybridWindow,
)


def can_be_state(cache: cache_utils.Cache, has_padding_mask: bool) -> bool:
    """Once a window is full, transformers fits a padding mask to it by that Python number."""
    layers = layers_of(cache)
    return (
        all(type(layer) in _FIXED_SIZE for layer in layers)
        and is_filled(cache)
        and not any(getattr(layer, "record_past", False) for layer in layers)  # which grows
        and all(getattr(cache, "is_updated", {}).values())  # cross-attention's part is filled
        and not (has_padding_mask and any(map(_is_full_window, filter(has_keys, layers))))
    )


def count_in_tensors(cache: cache_utils.Cache) -> None:
    """Change the sliding layers of `cache`, which must be ape's own copy."""
    for layer in filter(has_keys, layers_of(cache)):
        if layer.is_sliding:
            layer.__class__ = _WINDOWS[_is_full_window(layer), is_recurrent(layer)]
            count = layer.cumulative_length_int
            layer.cumulative_length = torch.full_like(layer.cumulative_length, count)


def _is_full_window(layer: Any) -> bool:
    return bool(layer.is_sliding and layer.cumulative_length_int >= layer.max_cache_len)


class _Window(cache_utils.StaticSlidingWindowLayer):  # type: ignore[misc]
    _layer_type = None  # or transformers would use this class for its own caches

    def get_seq_length(self) -> torch.Tensor:
        return self.cumulative_length.clone()  # like the number, it mustn't change in `update`

    def _check_room(self, count: int, room: int) -> None:
        if count > room:
            raise InputError(
                f"{count} tokens after {self.cumulative_length_int} would move the StaticCache's "
                f"window of {self.max_cache_len}, which a graph can do only a token at a time. "
                "Use a DynamicCache, or a new StaticCache"
            )


class _FillingWindow(_Window):
    def update(self, keys: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        self._check_room(keys.shape[-2], self.max_cache_len - self.cumulative_length_int)
        return super().update(keys, *args, **kwargs)


class _FullWindow(_Window):
    def update(self, keys: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        self._check_room(keys.shape[-2], 1)
        self.cumulative_length.add_(1)
        return super().update(keys, *args, **kwargs)

    def get_mask_sizes(self, query_length: int) -> tuple[int, torch.Tensor]:
        window = self.max_cache_len
        return window + query_length - 1, self.cumulative_length - (window - 1)


class _FillingHybrid(_FillingWindow, _HybridWindow):  # type: ignore[misc, valid-type]
    pass


class _FullHybrid(_FullWindow, _HybridWindow):  # type: ignore[misc, valid-type]
    pass


_WINDOWS = {  # by whether the window is full, and whether the layer has recurrent state too
    (False, False): _FillingWindow,
    (True, False): _FullWindow,
    (False, True): _FillingHybrid,
    (True, True): _FullHybrid,
}
