"""State that a step keeps where its graph can't see it: in the loss, or in new attributes."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch.nn.modules.module import register_module_forward_pre_hook

from ape.errors import InputError
from ape.frontends.torch import known_values
from ape.frontends.torch.attributes import Change, Snapshot
from ape.frontends.torch.side_effects import changed_numbers


@contextlib.contextmanager
def refusing_state_outside(model: torch.nn.Module) -> Iterator[None]:
    """A context in which no other module, such as a loss's, may keep state. All are restored."""
    seen, snapshots = set(model.modules()), list[Snapshot]()

    def watch(module: torch.nn.Module, *_: object) -> None:
        if module not in seen:
            seen.update(module.modules())
            snapshots.append(Snapshot(module))

    try:
        with register_module_forward_pre_hook(watch), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*when there are global hooks")  # `watch` is one
            yield
        for change in (change for each in snapshots for change in _new_state(each)):
            raise InputError(
                f"{type(change.module).__name__} changes `{change.path}`, and only the model can "
                "hold state: keep it in a buffer of a submodule that `forward` calls"
            )
    finally:
        for snapshot in snapshots:
            snapshot.restore()


def check_new_tensors(before: Snapshot) -> bool:
    """Whether `forward` left a tensor in the model that is not in one of its earlier buffers."""
    tensors = _new_tensors(before.changes())
    changes = [each for each in tensors if each.old is None or not each.is_buffer]
    for change in changes:
        if change.is_buffer:
            raise InputError(
                f"`forward` gives the buffer `{change.path}` its first tensor, and every step of a "
                "graph is alike: register the buffer as it will be after a step"
            )
        warnings.warn(
            f"`forward` sets `{change.path}`, and the graph doesn't: every step is as the first. "
            "If the next step reads it, keep it in a buffer",
            stacklevel=1,
        )
    return bool(changes)


def _new_state(before: Snapshot) -> Iterator[Change]:
    changes = list(before.changes())
    numbers = changed_numbers(changes)
    return chain(_new_tensors(changes), (each for each in changes if each.path in numbers))


def _new_tensors(changes: Iterable[Change]) -> Iterator[Change]:
    """Those that no input or weight affects, such as a cached mask, are the same in every step."""
    tensors = (each for each in changes if torch.is_tensor(each.new))
    return (each for each in tensors if not known_values.is_known(each.new))
