"""Tracing a model that has no weights just as it is traced once they are loaded.

A trace depends on the device. On the meta device, attention lays its result out as no fused kernel
does, which decides whether `contiguous` is recorded; autocast is refused; and a model that tests
`device.type` takes a third branch.
"""

import contextlib
from collections.abc import Iterable
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensor

_META, _CPU = torch.device("meta"), torch.device("cpu")


def meta_as_cpu(leaves: Iterable[object]) -> contextlib.AbstractContextManager[object]:
    """If any leaf is on the meta device, a context in which export's fakes claim to be on a CPU."""
    if not any(isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in leaves):
        return contextlib.nullcontext()
    new = FakeTensor.__new__

    def new_on_cpu(*args: Any, **kwargs: Any) -> Any:
        return new(*map(_on_cpu, args), **{name: _on_cpu(kwargs[name]) for name in kwargs})

    return mock.patch.object(FakeTensor, "__new__", staticmethod(new_on_cpu))


def _on_cpu(argument: object) -> object:
    return (
        _CPU
        if isinstance(argument, torch.device | str) and argument in (_META, "meta")
        else argument
    )
