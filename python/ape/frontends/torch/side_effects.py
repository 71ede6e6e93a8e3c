"""Finding and undoing the side effects of `forward` that export doesn't record.

Export swaps parameters and buffers for fake tensors, but `forward` can really change anything else.
"""

import contextlib
import pickle
import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from ape.errors import InputError
from ape.frontends.torch import compiled
from ape.frontends.torch.attributes import Change, Snapshot
from ape.frontends.torch.tensors import bytes_of, is_plain

# `self.cache = self.cache.to(...)` and the like keep the values, so they are not state.
_CONVERSIONS = {
    *("to", "type", "type_as", "cpu", "cuda", "contiguous", "detach"),
    *("bfloat16", "bool", "double", "float", "half", "int", "long"),
}


@contextlib.contextmanager
def undoing_side_effects(model: torch.nn.Module) -> Iterator["CallMonitor"]:
    """A context for exporting `model`, which restores the model and reports state that is lost."""
    snapshot, random_state, monitor = Snapshot(model), torch.get_rng_state(), CallMonitor()
    try:
        # Export hides most changes before it returns, so they must be seen from within.
        with (
            model.register_forward_pre_hook(monitor.start, prepend=True),
            model.register_forward_hook(monitor.stop),
            monitor,
            compiled.reporting_calls(monitor.note_compile),
        ):
            yield monitor
        if not torch.equal(torch.get_rng_state(), random_state):
            raise InputError(
                "`forward` seeds the random generator, which export doesn't see: "
                "seed it before making the graph"
            )
        for path in monitor.numbers:
            warnings.warn(
                f"`forward` changes `{path}`, and the graph doesn't: every call is as the first. "
                "If results depend on it, keep it in a buffer",
                stacklevel=1,
            )
        for name in monitor.generators:
            warnings.warn(
                f"`forward` draws from `{name}`, and the graph doesn't: every call is as the "
                "first. If results depend on it, draw a tensor with PyTorch",
                stacklevel=1,
            )
    finally:
        snapshot.restore()
        monitor.restore()
        torch.set_rng_state(random_state)


class CallMonitor(TorchFunctionMode):  # type: ignore[misc]
    """Sees each call that `forward` makes to PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: list[str] = []  # the paths of the numeric attributes that `forward` changed
        self.generators: list[str] = []  # the names of those outside PyTorch that it drew from
        self.saw_compile = False  # the model uses `torch.compile`
        self._depth = 0  # a model may call itself
        self._saved: dict[int, tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = {}
        self._read: set[int] = set()

    def start(self, model: torch.nn.Module, *_: object) -> None:
        if not self._depth:
            self._snapshot, self._random_states = Snapshot(model), _random_states()
        self._depth += 1

    def stop(self, model: torch.nn.Module, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        changes = list(self._snapshot.changes())
        buffers = {id(buffer) for buffer in model.buffers()}
        for change in changes:
            if id(change.old) in self._read:
                raise InputError(
                    f"`forward` reads `{change.path}` and replaces it, and only a buffer can hold "
                    "state: use `register_buffer`"
                )
            if change.is_buffer and id(change.old) in buffers:
                raise InputError(
                    f"`forward` replaces `{change.path}` while another buffer has its old tensor, "
                    "which export would overwrite: use `copy_`, and give each its own memory"
                )
            if change.is_buffer and torch.is_tensor(change.old) and torch.is_tensor(change.new):
                _check_same_type(change)
        self.numbers = changed_numbers(changes)
        self.generators = [k for k, v in _random_states().items() if v != self._random_states[k]]

    def note_compile(self) -> None:
        self.saw_compile = True

    def restore(self) -> None:
        for _, span, saved in reversed(self._saved.values()):
            if not torch.equal(span, saved):
                with torch.inference_mode():  # in which any tensor may be written
                    span.copy_(saved)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if torch.compiler.is_dynamo_compiling() or not self._depth:
            return function(*args, **(kwargs or {}))
        self.saw_compile = self.saw_compile or compiled.is_under_compile()
        if function == torch.Tensor.data.__set__:
            raise InputError("export doesn't see an assignment to `.data`: use `copy_`")
        real = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if _is_real(leaf)]
        for tensor in real:
            self._save(tensor)
        result = function(*args, **(kwargs or {}))
        if real and _reads_contents(function, result):
            self._read.update(map(id, real))
        return result

    def _save(self, tensor: torch.Tensor) -> None:
        if id(tensor) not in self._saved:
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                span = bytes_of(tensor) if is_plain(tensor) else torch.empty(0)
                self._saved[id(tensor)] = tensor, span, span.clone()


def _random_states() -> dict[str, object]:
    return {"random": random.getstate(), "numpy.random": pickle.dumps(np.random.get_state(False))}


def _check_same_type(change: Change) -> None:
    """Refuse a buffer's new dtype or shape, which export would cast or broadcast to the old."""
    old, new = (f"{each.dtype} {tuple(each.shape)}" for each in (change.old, change.new))
    if old != new:
        raise InputError(
            f"`forward` replaces `{change.path}`, which is {old}, with {new}, and state must keep "
            "its dtype and shape: register the buffer as it will be after a call"
        )


def _is_real(leaf: object) -> bool:
    """Whether it is a tensor with data. `vmap` wraps a fake tensor in what looks like one."""
    return type(leaf) in (torch.Tensor, torch.nn.Parameter) and not (
        torch._C._functorch.is_functorch_wrapped_tensor(leaf) or torch._is_functional_tensor(leaf)
    )


def _reads_contents(function: Callable[..., Any], result: object) -> bool:
    name = getattr(function, "__name__", "")
    if name in _CONVERSIONS or name.startswith("new_") or name.endswith("_like"):
        return False
    return any(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(result))


def changed_numbers(changes: Sequence[Change]) -> list[str]:
    return [
        change.path
        for change in changes
        if isinstance(change.old, int | float)
        and not isinstance(change.new, torch.Tensor)
        and repr(change.new) != repr(change.old)
        and not _is_length_of_cache(change, changes)
    ]


def _is_length_of_cache(number: Change, changes: Sequence[Change]) -> bool:
    """Whether the number became a new tensor's length. One that rose by 1 is likely a counter."""
    caches = [c.new for c in changes if c.module is number.module and torch.is_tensor(c.new)]
    lengths = [length for cache in caches for length in cache.shape if type(length) is int]
    return type(number.new) is int and number.new in lengths and number.new - 1 != number.old
