"""What a model's attributes hold, so that changes can be found and undone."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

_MUTABLE = (dict, list, deque, set)


class Change(NamedTuple):
    path: str  # as in `self.block.steps`
    module: torch.nn.Module  # the nearest module that holds the attribute
    old: Any  # None if there was none
    new: Any
    is_buffer: bool


class _Container(NamedTuple):
    live: Any
    saved: dict[Any, Any]
    path: str
    module: torch.nn.Module
    owner: object  # whose attributes these are, if they are any


class Snapshot:
    """The attributes of a model's submodules, containers and dataclasses, at one moment.

    Other objects are not entered, since they may be shared, as a logger is.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._containers: list[_Container] = []
        self._seen: set[int] = set()
        self._add(model, "self", model)

    def changes(self) -> Iterator[Change]:
        for live, saved, path, module, owner in self._containers:
            for key, new in _items(live).items():
                if key not in saved or saved[key] is not new:
                    old = saved.get(key, None if owner is None else getattr(type(owner), key, None))
                    is_buffer = live is module._buffers
                    yield Change(_path(path, key, owner), module, old, new, is_buffer)

    def restore(self) -> None:
        for live, saved, *_ in self._containers:
            if _identities(_items(live)) != _identities(saved):
                live.clear()
                fill = live.update if isinstance(live, dict | set) else live.extend
                fill(saved if isinstance(live, dict) else saved.values())

    def _add(self, thing: Any, path: str, module: torch.nn.Module, owner: object = None) -> None:
        if isinstance(thing, torch.nn.Module):
            for registry in (thing._modules, thing._parameters, thing._buffers, vars(thing)):
                self._add(registry, path, thing, thing)
        elif isinstance(thing, (*_MUTABLE, tuple)):
            if id(thing) in self._seen:
                return
            self._seen.add(id(thing))
            saved = _items(thing)
            self._containers.append(_Container(thing, saved, path, module, owner))
            for key, item in saved.items():
                if not isinstance(item, str | int | float | None):
                    self._add(item, _path(path, key, owner), module)
        elif _is_record(thing):
            self._add(vars(thing), path, module, thing)


def _is_record(thing: object) -> bool:
    is_record = isinstance(thing, SimpleNamespace) or dataclasses.is_dataclass(type(thing))
    is_record = is_record or type(thing).__module__ == "transformers.cache_utils"
    return is_record and hasattr(thing, "__dict__")


def _items(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _identities(items: dict[Any, Any]) -> dict[Any, int]:
    return {key: id(item) for key, item in items.items()}


def _path(path: str, key: object, owner: object) -> str:
    return f"{path}[{key!r}]" if owner is None else f"{path}.{key}"
