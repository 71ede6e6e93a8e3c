"""From an export's call log to what estimates need, in terms of the graph's own nodes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial

import torch
from torch import fx
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from ape.frontends.torch import portable, schemas
from ape.frontends.torch.call_log import Mark, mark_of
from ape.frontends.torch.call_pairs import call_pairs
from ape.frontends.torch.exporting import Export
from ape.frontends.torch.python_time import time_between_calls
from ape.graph.dicts.dag import DagNode, Key, Value
from ape.graph.native import NativeRun, PythonTimes


def native_run(
    export: Export,
    nodes: Sequence[DagNode],
    traced: Mapping[str, fx.Node],
    unused: Iterable[torch.Tensor],
) -> NativeRun | None:
    """`traced` gives the FX node behind each value. None if ape didn't export the model itself."""
    if export.log is None:
        return None
    if not (marked := marked_nodes(nodes, traced)):
        return None
    last_of_call = {mark.call: node for node, mark in marked}
    calls = sorted(last_of_call)

    dropped: dict[int, dict[int, int]] = defaultdict(dict)
    for (call, position), count in export.log.dropped.items():
        dropped[call][position] = count
    kept_until: dict[Value, Key] = {}
    for call, node in last_of_call.items():
        counts = dropped[call]
        for position, value in enumerate(node.outputs if counts else ()):
            count = counts.get(position, max(counts.values()))
            kept_until[value] = last_of_call[calls[bisect_left(calls, count) - 1]].key

    return NativeRun(
        kept_until=kept_until,
        in_place={n.outputs[0]: n.args[0] for n, mark in marked if mark.in_place and n.args},
        unused_nbytes=[tensor.nbytes for tensor in unused],
        omitted_nbytes=sum(_omitted_nbytes(export.program.graph, last_of_call)),
        time_python=partial(_time_python, export, first_of_each_call(marked)),
        call_pairs=call_pairs,
    )


def marked_nodes(
    nodes: Sequence[DagNode], traced: Mapping[str, fx.Node]
) -> list[tuple[DagNode, Mark]]:
    """The nodes that come from a logged call. `traced` gives the FX node behind each value."""
    return [
        (node, mark)
        for node in nodes
        if (source := traced.get(node.outputs[0])) and (mark := mark_of(source))
    ]


def first_of_each_call(marked: Sequence[tuple[DagNode, Mark]]) -> dict[int, Key]:
    return {mark.call: node.key for node, mark in reversed(marked)}


def _time_python(export: Export, first_of_call: Mapping[int, Key]) -> PythonTimes | None:
    assert export.module is not None and export.log is not None
    branches = export.program.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.cond
    )
    if export.was_compiled or branches:  # running it again would start the compiler
        return None
    gaps = time_between_calls(export.module, export.args, export.kwargs, export.log.calls)
    return gaps.by_node(first_of_call) if gaps else None


def _omitted_nbytes(graph: fx.Graph, kept_calls: Container[int]) -> Iterator[int]:
    """The size of each new tensor that the other calls made."""
    for node in graph.nodes:
        if (
            isinstance(op := node.target, OpOverload)
            and (mark := mark_of(node))
            and mark.call not in kept_calls
            and not (schemas.viewed_parameter(op) or portable.is_identity(node))
        ):
            for result in pytree.tree_leaves(node.meta.get("val")):
                if isinstance(result, torch.Tensor) and type(size := result.numel()) is int:
                    yield size * result.itemsize
