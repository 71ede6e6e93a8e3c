"""Making transformers leave out of a trace the attention masks that it leaves out of a real call.

It builds every mask when it is traced. Attention then can't use `is_causal` or `enable_gqa`, so it
repeats the keys and values for each head, and takes a slower kernel.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from transformers import masking_utils

from ape.frontends.torch.known_values import BranchingOnKnownValues, is_known

_UNPADDED = (
    "`{}` has no padding. transformers drops such a mask and may use a quicker kernel for "
    "attention, but the graph keeps it so that any mask works. Leave it out to time that kernel."
)


@contextlib.contextmanager
def eager_masks() -> Iterator[None]:
    """A context for export. A mask stays if leaving it out would depend on an input or on state."""
    can_ignore = masking_utils._ignore_causal_mask_sdpa

    def can_always_ignore(*args: Any, **kwargs: Any) -> Any:
        return not any(map(_varies, (*args, *kwargs.values()))) and can_ignore(*args, **kwargs)

    with (
        mock.patch.multiple(
            masking_utils, is_tracing=_varies, _ignore_causal_mask_sdpa=can_always_ignore
        ),
        BranchingOnKnownValues(),
    ):
        yield


def notes_on_masks(arguments: Mapping[str, Any]) -> list[str]:
    return [
        _UNPADDED.format(name)
        for name, mask in arguments.items()
        if name.endswith("attention_mask") and isinstance(mask, torch.Tensor) and mask.ndim == 2
        if not mask.is_meta and mask.all()
    ]


def _varies(thing: object = None) -> bool:
    return isinstance(thing, torch.Tensor) and not is_known(thing)
