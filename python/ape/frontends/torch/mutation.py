"""Replacing in-place ops by out-of-place ones, since a value may be on several machines at once.

PyTorch's functionalisation does that for any model, but it is slow, and it swaps some kernels for
others. Most in-place ops overwrite what is never read again, and then `add_` can become `add`.
"""

import math
import operator
from collections.abc import Collection
from dataclasses import dataclass, field

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from ape.frontends.torch import portable, schemas

aten = torch.ops.aten

# The views that a write to a buffer may go through, and the op that puts each back in its base.
SCATTERS = {
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.select.int: aten.select_scatter.default,
}


@dataclass(frozen=True)
class Mutations:
    """How to translate a graph's in-place nodes."""

    replacements: dict[Node, OpOverload] = field(default_factory=dict)  # the op to run for each
    # For each node that stands for a buffer or a view of one: the buffer, and then the views.
    paths: dict[Node, tuple[Node, ...]] = field(default_factory=dict)


def mutations_of(graph: Graph, buffers: Collection[Node]) -> Mutations | None:
    """None if the graph needs functionalisation. Of the placeholders, `buffers` may be written."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    bases: dict[Node, set[Node]] = {}  # the nodes that allocated the memory that each may view
    last_reads: dict[Node, float] = {}  # of each base's memory, through any of its views so far
    paths: dict[Node, tuple[Node, ...]] = {buffer: (buffer,) for buffer in buffers}
    replacements = {}
    for node in graph.nodes:
        if isinstance(op := node.target, OpOverload):
            arguments = schemas.bind(op, node.args, node.kwargs)
            if overwritten := schemas.overwritten_parameters(op, arguments):
                target = node.args[0]
                if overwritten != schemas.parameters_of(op)[:1] or not isinstance(target, Node):
                    return None
                if any(last_reads[base] > order[node] for base in bases[target]):
                    return None
                if target not in paths and any(base in paths for base in bases[target]):
                    return None
                if (replacement := _out_of_place(node, op)) is None:
                    return None
                replacements[node] = replacement
            if node.args and isinstance(source := node.args[0], Node) and source in paths:
                if portable.is_identity(node) or (overwritten and not _is_view(replacements[node])):
                    paths[node] = paths[source]
                elif overwritten:
                    return None
                elif op in SCATTERS:
                    paths[node] = (*paths[source], node)
        elif isinstance(op, torch._ops.HigherOrderOperator) or _is_vmap_bookkeeping(op):
            return None
        bases[node] = {base for source in _viewed(node) for base in bases[source]} or {node}
        # The caller can read an input, a parameter or a buffer at any later time.
        reads = [math.inf] if node.op == "placeholder" else [order[user] for user in node.users]
        if len(paths.get(node, ())) == 1:  # it will stand for the buffer's latest value
            reads = []
        for base in bases[node]:
            last_reads[base] = max([last_reads.get(base, 0), *reads])
    return Mutations(replacements, paths)


def _is_view(op: OpOverload) -> bool:
    return schemas.viewed_parameter(op) is not None


def _is_vmap_bookkeeping(op: object) -> bool:
    """Whether the call sets up `vmap`. Functionalisation replaces such calls by batched ops."""
    return getattr(op, "__module__", None) == "torch._functorch.predispatch"


def _viewed(node: Node) -> list[Node]:
    source = node.args[0] if node.target is operator.getitem and not _is_new_result(node) else None
    if isinstance(op := node.target, OpOverload) and (parameter := schemas.viewed_parameter(op)):
        source = schemas.bind(op, node.args, node.kwargs)[parameter]
    return [
        each for each in (source if isinstance(source, list) else [source]) if type(each) is Node
    ]


def _is_new_result(item: Node) -> bool:
    """Whether this `getitem` alone names a result with its own memory, as each of `sort`'s has."""
    source, index = item.args
    op = source.target
    is_new = isinstance(op, OpOverload) and op.namespace == "aten" and not _is_view(op)
    return is_new and [user.args[1:] for user in source.users].count((index,)) == 1


def _out_of_place(node: Node, op: OpOverload) -> OpOverload | None:
    """`add` for `add_`, or None if its result would differ, as `half.add(single)` does."""
    if op.namespace != "aten":  # elsewhere, `f` need not compute what `f_` does
        return None
    packet = getattr(torch.ops.aten, schemas.name_of(op).removesuffix("_"), None)
    found = getattr(packet, op._overloadname, None)
    if found in (None, op) or schemas.parameters_of(found) != schemas.parameters_of(op):
        return None
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda arg: arg.meta["val"])
    try:
        result, expected = found(*args, **kwargs), node.meta["val"]
    except RuntimeError:  # it can't be tried without real data
        return None
    alike = (result.dtype, repr(result.shape)) == (expected.dtype, repr(expected.shape))
    return found if alike else None
