"""Which module an op of a training step belongs to, in the forward pass or the backward one."""

import contextlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import fx

from ape.graph.dicts.dag import Key
from ape.graph.modules import parents


class ModuleCall(NamedTuple):
    path: str
    number: int  # which tells the calls of one module apart


class ModuleTracker:
    """Autograd numbers its nodes as the forward pass makes them, so a number gives the module."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._entered: list[str] = []
        self._calls: list[ModuleCall] = []  # as `_entered`, but without recomputation
        # From each number on: the path, and the calls in progress.
        self._numbers, self._paths = [0], [""]
        self._stacks: list[tuple[ModuleCall, ...]] = [()]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as hooks:
            for path, module in self._model.named_modules():
                enter = partial(self._enter, path)
                hooks.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                hooks.enter_context(module.register_forward_hook(self._leave, always_call=True))
            yield

    def current(self) -> str:
        """A module that is entered during the backward pass is recomputing its activations."""
        if self._entered:
            return self._entered[-1]
        if (node := torch._C._current_autograd_node()) is None:
            return ""
        if (parameter := getattr(node, "variable", None)) is not None:
            owners = (n for n, each in self._model.named_parameters() if each is parameter)
            return next(owners, "").rpartition(".")[0]
        return self._paths[self._position(node)]

    def current_calls(self) -> tuple[ModuleCall, ...]:
        """The calls in progress, or those whose gradient is being computed."""
        node = torch._C._current_autograd_node()
        return tuple(self._calls) if node is None else self._stacks[self._position(node)]

    def _position(self, node: torch.autograd.graph.Node) -> int:
        return bisect_right(self._numbers, node._sequence_nr()) - 1

    def _enter(self, path: str, *_: object) -> None:
        self._entered.append(path)
        if torch._C._current_autograd_node() is None:
            self._calls.append(ModuleCall(path, len(self._numbers)))
        self._note(path)

    def _leave(self, *_: object) -> None:
        self._entered.pop()
        del self._calls[len(self._entered) :]
        self._note(self._entered[-1] if self._entered else "")

    def _note(self, path: str) -> None:
        self._stacks.append(self.current_calls())
        self._numbers.append(torch.autograd._get_sequence_nr())
        self._paths.append(path)


def shared_calls(traced: Mapping[Key, fx.Node]) -> dict[str, list[list[Key]]]:
    """The nodes of each call, for the modules whose paths don't tell. See `TrainingRecord`."""
    calls = defaultdict[str, dict[int, list[Key]]](dict)
    by_path = defaultdict[str, list[Key]](list)
    for key, node in traced.items():
        for path, number in node.meta["calls"]:
            calls[path].setdefault(number, []).append(key)
        if node.meta["phase"] == "forward":
            for path in parents(node.meta["nn_module_stack"][""][0]):
                by_path[path].append(key)

    def forward(keys: list[Key]) -> list[Key]:
        return [key for key in keys if traced[key].meta["phase"] == "forward"]

    return {
        path: list(own.values())
        for path, own in calls.items()
        if path and list(map(forward, own.values())) != [by_path[path]]
    }
