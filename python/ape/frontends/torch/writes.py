"""The part of a job that overwrites its first argument, or a view of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ape.frontends.torch import calls
from ape.frontends.torch.calls import OpName
from ape.graph.protocols import Call, Data, Layout, Work

# These visit only the elements that their other arguments select.
INDEXED = {
    *("index_add", "index_copy", "index_fill", "index_put", "index_reduce", "put"),
    *("scatter", "scatter_add", "scatter_reduce"),
}
# These don't read the elements that they write, unless they are told to accumulate.
ASSIGNING = {"copy", "fill", "zero", "index_copy", "index_fill", "index_put", "put", "scatter"}

View = tuple[OpName, tuple[Any, ...]]  # an op, and its arguments after the tensor that it views


@dataclass(frozen=True)
class Write:
    """The job's op is given the last of `views`, each of which views the one before it.

    The job ignores its last `ordering_count` arguments. They are results of the nodes that read
    the old contents, so that those nodes come first in any order.
    """

    views: tuple[View, ...]
    ordering_count: int
    is_indexed: bool
    is_assignment: bool

    @property
    def assigns_part(self) -> bool:
        return self.is_assignment and (self.is_indexed or bool(self.views))

    def around(self, call: Call) -> Call:
        """`call` on the view. The result is the whole tensor."""
        views = [
            calls.bound(op.find(), (calls.Placeholder(0), *args), {}, several=False)
            for op, args in self.views
        ]

        def write(whole: torch.Tensor, *others: Data) -> Sequence[Data]:
            part = whole
            for view in views:
                [part] = view(part, *others)
            call(part, *others)
            return (whole,)

        # Only in that mode may a tensor that was made in it be written.
        inferring: Callable[..., Sequence[Data]] = torch.inference_mode()(write)
        return lambda *given: (inferring if given[0].is_inference() else write)(*given)

    def work(self, args: Sequence[Layout]) -> Work | None:
        """The bytes of the other arguments, and of the elements that are visited."""
        whole, *others = args[: len(args) - self.ordering_count]
        visited = None if self.is_indexed else self._viewed_size(whole)
        if visited is None:
            visited = max((each.size for each in others), default=0)
        nbytes = min(visited, whole.size) * (whole.nbytes // max(whole.size, 1))
        read = sum(each.distinct_nbytes for each in others)
        return Work(read + nbytes * (1 if self.is_assignment else 2)) if nbytes else None

    def _viewed_size(self, whole: Layout) -> int | None:
        """None if that may depend on the job's arguments."""
        part = torch.empty(whole.shape, device="meta")
        for op, args in self.views:
            if any(isinstance(arg, calls.Placeholder) for arg in args):
                return None
            part = op.find()(part, *args)
        return int(part.numel())
