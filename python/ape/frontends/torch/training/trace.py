"""The FX graph of a training step, which has no in-place ops, and what became of its memory.

A tensor is known by its storage and its geometry, so it needn't be the object that an op returned.
"""

import operator
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from ape.errors import InputError
from ape.frontends.torch.calls import substituted
from ape.frontends.torch.training.modules import ModuleTracker
from ape.graph.record import Phase

aten = torch.ops.aten


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conj: bool  # these views read the same memory as other numbers
    is_neg: bool

    @classmethod
    def of(cls, tensor: Tensor) -> "Geometry":
        if not all(type(length) is int for length in tensor.shape):
            raise InputError("a training step can't have a tensor whose size depends on values")
        place = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        return cls(*place, tensor.dtype, tensor.is_conj(), tensor.is_neg())

    def on_meta(self) -> Tensor:
        with _disable_current_modes():
            empty = torch.empty(0, dtype=self.dtype, device="meta")
            tensor = empty.as_strided(self.shape, self.strides, self.offset)
            tensor = tensor.conj() if self.is_conj else tensor
            return tensor._neg_view() if self.is_neg else tensor


@dataclass
class Storage:
    """One allocation in PyTorch's own run of the step."""

    whole: fx.Node  # its latest contents
    views: dict[Geometry, fx.Node] = field(default_factory=dict)  # of those contents
    freed_after: fx.Node | None = None


class Trace:
    """Each node's `meta` has its `val` on the meta device, its module, `calls` and `phase`."""

    def __init__(self, modules: ModuleTracker) -> None:
        self.graph = fx.Graph()
        self.phase: Phase = "forward"
        self.sources: dict[fx.Node, tuple[str, Tensor]] = {}  # by placeholder: a name, and data
        self.storages: list[Storage] = []
        self.in_place: dict[fx.Node, fx.Node] = {}  # what PyTorch overwrites with each result
        self.sums_onto_bases: set[fx.Node] = set()  # additions whose first term is not a view
        self._modules = modules
        self._live: dict[int, Storage] = {}
        self._last: fx.Node | None = None

    def add_source(self, name: str, data: Tensor, traced: Tensor) -> fx.Node:
        """`traced` stands for the data in the step."""
        if _storage_key(traced) in self._live:
            raise InputError(f"{name} overlaps another tensor: give each its own memory")
        node = self.graph.placeholder(f"source_{len(self.sources)}")
        self.sources[node] = name, data
        self.bind(traced, node)
        return node

    def add(self, op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> Any:
        """Add a call. This gives its node, or a list of nodes if `result` is a sequence."""
        arguments = substituted((tuple(args), dict(kwargs)), Tensor, self.node_of)
        node = self._last = self.graph.call_function(op, *arguments)
        if op is aten.add.Tensor and isinstance(args[0], Tensor) and not args[0]._is_view():
            self.sums_onto_bases.add(node)
        node.meta["val"] = substituted(result, Tensor, lambda each: Geometry.of(each).on_meta())
        node.meta["nn_module_stack"] = {"": (self._modules.current(), None)}
        node.meta["calls"] = self._modules.current_calls()
        node.meta["phase"] = self.phase
        if not isinstance(result, list | tuple):
            return node
        items = [self.graph.call_function(operator.getitem, (node, i)) for i in range(len(result))]
        for item, value in zip(items, node.meta["val"], strict=True):
            item.meta["val"] = value
        return items

    def node_of(self, tensor: Tensor) -> fx.Node:
        """The node that has the tensor's present contents. A real tensor is a constant."""
        if _storage_key(tensor) not in self._live:
            return self._constant(tensor)
        storage, geometry = self.storage_of(tensor), Geometry.of(tensor)
        if geometry not in storage.views:  # it was written through another view
            arguments = storage.whole, *self._within(storage, geometry)
            storage.views[geometry] = self.add(aten.as_strided.default, arguments, {}, tensor)
        return storage.views[geometry]

    def storage_of(self, tensor: Tensor) -> Storage:
        return self._live[_storage_key(tensor)]

    def bind(self, tensor: Tensor, node: fx.Node) -> None:
        """Note that a new tensor, or a new view, is that node's result."""
        key, geometry = _storage_key(tensor), Geometry.of(tensor)
        if key not in self._live:
            self.storages.append(self._live.setdefault(key, Storage(node)))
            weakref.finalize(tensor.untyped_storage(), self._free, key).atexit = False
        node.meta.setdefault("val", geometry.on_meta())
        self._live[key].views.setdefault(geometry, node)

    def write(self, tensor: Tensor, node: fx.Node, old: fx.Node) -> None:
        """Note that the tensor, which held `old`, was overwritten with that node's result."""
        if not isinstance(tensor, FakeTensor):
            raise InputError(
                "the step writes to a tensor that is not a buffer: use `register_buffer`"
            )
        storage, geometry = self.storage_of(tensor), Geometry.of(tensor)
        is_dense = is_non_overlapping_and_dense_or_false(tensor)
        if not (is_dense and tensor.nbytes == tensor.untyped_storage().nbytes()):
            old, like = storage.whole, storage.whole.meta["val"]
            arguments = old, node, *self._within(storage, geometry)
            node = self.add(aten.as_strided_scatter.default, arguments, {}, like)
        self.in_place[node] = old
        storage.whole, storage.views = node, {Geometry.of(node.meta["val"]): node}

    def _within(self, storage: Storage, view: Geometry) -> tuple[Any, ...]:
        """The arguments of `as_strided` that give the view."""
        whole = Geometry.of(storage.whole.meta["val"])
        if (view.dtype, view.is_conj, view.is_neg) != (whole.dtype, whole.is_conj, whole.is_neg):
            raise InputError(
                "the step writes to a tensor that it also views as another dtype, or conjugated"
            )
        return list(view.shape), list(view.strides), view.offset

    def _constant(self, tensor: Tensor) -> fx.Node:
        if isinstance(tensor, FakeTensor):
            raise InputError("the step uses a tensor whose origin ape didn't see")
        if tensor.requires_grad:
            raise InputError(
                "the step uses a tensor that needs a gradient, and that it didn't get from the "
                "model: register it as a parameter, and look it up in each call"
            )
        geometry = Geometry.of(tensor)
        for node, (_, data) in self.sources.items():
            if _storage_key(data) == _storage_key(tensor) and Geometry.of(data) == geometry:
                return node
        node = self.graph.placeholder(f"source_{len(self.sources)}")
        self.sources[node], node.meta["val"] = ("constant", tensor), geometry.on_meta()
        return node

    def _free(self, key: int) -> None:
        self._live.pop(key).freed_after = self._last


def _storage_key(tensor: Tensor) -> int:
    if tensor.layout is not torch.strided:
        raise InputError("a training step can't have sparse tensors, such as sparse gradients")
    return int(tensor.untyped_storage()._cdata)
