"""Shapes, sizes and op keys at one setting, from those at its neighbours."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace as replace_field

from msgspec.structs import replace

from ape.costs.sweeps.alignment import Alignment
from ape.costs.sweeps.counts import count_at
from ape.graph.op_key import OpKey
from ape.graph.protocols import Layout
from ape.graph.record import GraphRecord, ValueRecord


class LayoutsAt:
    """The `values` of `graph` at `setting`, and the names of those whose sizes are `inexact`.

    `neighbours` are by their settings, in rising order. `graph` is that of the first one above.
    """

    def __init__(
        self, graph: GraphRecord, neighbours: Mapping[float, Alignment], setting: float
    ) -> None:
        self._setting = setting
        self.inexact: list[str] = []
        derived: dict[str, ValueRecord] = {}
        alike: dict[object, tuple[ValueRecord, bool]] = {}  # layers repeat the same few shapes
        for name, own in graph.values.items():
            seen = {
                x: value
                for x, each in neighbours.items()
                if (value := each.other.graph.values.get(each.values.get(name, "")))
                and (value.dtype, len(value.shape)) == (own.dtype, len(own.shape))
            }
            if len(seen) > 1:
                if (key := (own, *seen.items())) not in alike:
                    shape, nbytes, exact = self._size(own, seen)
                    alike[key] = replace(own, shape=shape, nbytes=nbytes), exact
                derived[name], exact = alike[key]
                self.inexact += [] if exact else [name]
        if len(derived) < len(graph.values):
            self._add_unpaired(graph, derived)
        self.values = {name: derived[name] for name in graph.values}

    def op_key(self, own: OpKey, seen: Mapping[float, OpKey], values: Sequence[str]) -> OpKey:
        """The key of a node whose inputs and outputs are `values`. It has no digests of data."""
        layouts = []
        for position, (layout, name) in enumerate(zip(_layouts(own), values, strict=True)):
            others = {x: _layouts(key)[position] for x, key in seen.items()}
            strides = self._strides(layout, others)
            value = self.values[name]
            layouts.append(Layout(layout.dtype, value.shape, strides, value.nbytes))
        works = {x: key.work for x, key in seen.items() if key.work}
        work = None
        if own.work and len(works) > 1:
            nbytes = self._count({x: each.nbytes for x, each in works.items()})
            flops = self._count({x: each.flops for x, each in works.items()})
            work = replace_field(own.work, nbytes=nbytes, flops=float(flops))
        inputs, outputs = tuple(layouts[: len(own.inputs)]), tuple(layouts[len(own.inputs) :])
        return replace(own, inputs=inputs, outputs=outputs, work=work, content_digests=())

    def _strides(self, own: Layout, seen: Mapping[float, Layout]) -> tuple[int, ...]:
        alike = {x: each for x, each in seen.items() if len(each.strides) == len(own.strides)}
        strides = []
        for axis in range(len(own.strides)):
            # An axis of length 1 may have any stride.
            longer = {x: each for x, each in alike.items() if each.shape[axis : axis + 1] != (1,)}
            strides.append(self._count({x: v.strides[axis] for x, v in (longer or alike).items()}))
        return tuple(strides)

    def _count(self, seen: Mapping[float, float]) -> int:
        return count_at(tuple(seen.items()), self._setting).value

    def _size(
        self, own: ValueRecord, seen: Mapping[float, ValueRecord]
    ) -> tuple[tuple[int, ...], int, bool]:
        lengths = [
            count_at(tuple((x, value.shape[axis]) for x, value in seen.items()), self._setting)
            for axis in range(len(own.shape))
        ]
        shape, exact = tuple(n.value for n in lengths), all(n.exact for n in lengths)
        if own.shape and own.nbytes:
            return shape, _nbytes_for(own, shape), exact
        return shape, self._count({x: value.nbytes for x, value in seen.items()}), exact

    def _add_unpaired(self, graph: GraphRecord, derived: dict[str, ValueRecord]) -> None:
        """Size the values that only `graph` has: like a node's input, or else length by length."""
        becomes: dict[int, Counter[int]] = defaultdict(Counter)
        for name, value in derived.items():
            for old, new in zip(graph.values[name].shape, value.shape, strict=True):
                becomes[old][new] += 1
        for name, own in graph.values.items():
            if name in derived:
                continue
            inputs = graph.producers[name].inputs if name in graph.producers else ()
            like = [v for v in inputs if v in derived and graph.values[v].shape == own.shape]
            if like:
                shape = derived[like[0]].shape
            else:
                shape = tuple(
                    max(becomes[n], key=becomes[n].__getitem__, default=n) for n in own.shape
                )
                self.inexact += [name] if own.shape else []
            derived[name] = replace(own, shape=shape, nbytes=_nbytes_for(own, shape))


def _layouts(key: OpKey) -> tuple[Layout, ...]:
    return (*key.inputs, *key.outputs)


def _nbytes_for(value: ValueRecord, shape: tuple[int, ...]) -> int:
    return value.nbytes * math.prod(shape) // max(math.prod(value.shape), 1)
