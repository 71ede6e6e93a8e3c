"""Timing a model's own Python: module calls, attribute look-ups and wrappers, which no node holds.

`forward` runs again, and each call to PyTorch is answered at once from a trace's log. So nothing
is computed, no weight is read, and the time between two calls is the model's.
"""

import contextlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._export.utils import _compiling_state_context
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from ape.frontends.torch.attributes import Snapshot
from ape.frontends.torch.call_log import LoggedCall, TensorType, is_getter
from ape.frontends.torch.capture import as_if_capturing
from ape.frontends.torch.explaining import quiet
from ape.graph.dicts.dag import Key
from ape.graph.native import PythonTimes
from apecore.api.execution import collector_paused
from apecore.api.timing import Rule, collect, in_paces

_PASSES = Rule.fixed(25, max_seconds=0.25, min_samples=3)
_BARE_SHARE = 0.1  # so many calls follow another with no Python to speak of, as in `x.view().t()`
_DEVICE = torch.Tensor.device.__get__


class CallGaps(NamedTuple):
    paces: list[float]  # before each call, and after the last, in multiples of the host's pace
    reads: list[int]  # the calls that read a tensor's contents, and so wait for its GPU
    depends_on_tracing: bool  # `forward` makes other calls when it is not told that it is traced
    depends_on_capture: bool  # or when it is told that a CUDA graph is being captured

    def by_node(self, first_of_call: Mapping[int, Key]) -> PythonTimes:
        """A call that has no node passes its paces, and its wait, on to the next."""
        calls, paces = sorted(first_of_call), defaultdict[Key, float](float)

        def node_of(call: int) -> Key:
            return first_of_call[calls[min(bisect_left(calls, call), len(calls) - 1)]]

        for call, gap in enumerate(self.paces):
            paces[node_of(call)] += gap
        after_waits = set(map(node_of, self.reads))
        return PythonTimes(paces, after_waits, self.depends_on_tracing, self.depends_on_capture)


def time_between_calls(
    model: torch.nn.Module, args: Any, kwargs: Any, calls: Sequence[LoggedCall]
) -> CallGaps | None:
    """None if `forward` no longer makes these calls, or its sizes depend on values."""
    if any(map(_is_symbolic, pytree.tree_leaves([call.result for call in calls]))):
        return None
    snapshot, playback = Snapshot(model), _Playback(calls)

    def one_pass() -> Sequence[float]:
        given, named = pytree.tree_map(lambda leaf: leaf, (args, kwargs))  # in new containers
        try:
            # The model's outermost hooks may be ape's own, so their time is left out.
            with (
                torch.no_grad(),
                model.register_forward_pre_hook(playback.start_clock),
                model.register_forward_hook(playback.stop_clock, prepend=True),
                playback,
            ):
                playback.rewind()
                model(*given, **named)
                return playback.finish()
        finally:
            snapshot.restore()

    def makes_the_calls(context: AbstractContextManager[object]) -> bool:
        # The model may fail in any way on answers that have no contents.
        with context, contextlib.suppress(Exception):
            return bool(one_pass())
        return False

    with quiet(), torch.compiler.set_stance("force_eager"):  # it may have been compiled since
        eagerly = makes_the_calls(contextlib.nullcontext())
        captured = makes_the_calls(as_if_capturing())
        # Otherwise only a model that thinks it is traced takes the branches that export took.
        context = contextlib.nullcontext if eagerly else _compiling_state_context
        passes = None
        with context(), collector_paused(), contextlib.suppress(Exception):
            passes, _ = collect(lambda: in_paces(one_pass), _PASSES, key=sum)
    if passes is None:
        return None
    gaps = np.median(passes, axis=0)
    intercepting = np.quantile(gaps, _BARE_SHARE)
    reads = [at for at, call in enumerate(calls) if call.function is torch.Tensor.__bool__]
    return CallGaps(np.maximum(gaps - intercepting, 0.0).tolist(), reads, not eagerly, not captured)


class _Playback(TorchFunctionMode):  # type: ignore[misc]
    """Answers each call with tensors on the meta device, and reads the clock around it."""

    def __init__(self, calls: Sequence[LoggedCall]) -> None:
        super().__init__()
        self._devices: dict[int, torch.device] = {}  # that the answers claim to be on
        answer = cache(self._answer)
        self._calls = [
            (
                function,
                pytree.tree_map_only(TensorType, answer, result)
                if _has_tensors(result)
                else result,
            )
            for function, result in calls
        ]

    def rewind(self) -> None:
        self._gaps: list[float] = []
        self._left = perf_counter()

    def start_clock(self, *_: object) -> None:
        self._left = perf_counter()

    def stop_clock(self, *_: object) -> None:
        self._last_gap = perf_counter() - self._left

    def finish(self) -> list[float]:
        if len(self._gaps) != len(self._calls):
            raise LookupError("the model made fewer calls than it did")
        return [*self._gaps, self._last_gap]

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        entered = perf_counter()
        done = len(self._gaps)
        if done < len(self._calls) and function == self._calls[done][0]:
            self._gaps.append(entered - self._left)
            result = self._calls[done][1]
            self._left = perf_counter()
            return result
        if not is_getter(function):
            raise LookupError("the model made another call than it did")
        claimed = self._devices.get(id(args[0])) if function == _DEVICE else None
        result = claimed or function(*args)
        self._left += perf_counter() - entered
        return result

    def _answer(self, like: TensorType) -> torch.Tensor:
        tensor = torch.empty_strided(like.shape, like.strides, dtype=like.dtype, device="meta")
        # An extension that reads it directly must get an error, and not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        self._devices[id(tensor)] = like.device
        return tensor


def _has_tensors(result: object) -> bool:
    return any(isinstance(leaf, TensorType) for leaf in pytree.tree_leaves(result))


def _is_symbolic(leaf: object) -> bool:
    if isinstance(leaf, TensorType):
        return any(map(_is_symbolic, (*leaf.shape, *leaf.strides)))
    return isinstance(leaf, torch.SymInt | torch.SymFloat | torch.SymBool)
