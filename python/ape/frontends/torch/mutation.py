"""Doing without in-place ops, since a value may be on several machines at once.

PyTorch's own pass does it for any model, but it is slow, and it swaps some kernels for others. Most
in-place ops overwrite something that is never read again, and only need their pure twins.
"""

import operator

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from ape.frontends.torch import schemas


def pure_twins(graph: Graph) -> dict[Node, OpOverload] | None:
    """The op to run in place of each in-place node, or None if that alone isn't enough."""
    order = {node: position for position, node in enumerate(graph.nodes)}
    sharers: dict[Node, frozenset[Node]] = {}  # the nodes so far that may share each one's memory
    twins = {}
    for node in graph.nodes:
        if isinstance(op := node.target, OpOverload):
            arguments = schemas.bind(op, node.args, node.kwargs)
            if overwritten := schemas.overwritten_parameters(op, arguments):
                target = node.args[0]
                if overwritten != schemas.parameters_of(op)[:1] or not isinstance(target, Node):
                    return None
                if any(_is_read_after(order[node], other, order) for other in sharers[target]):
                    return None
                if (twin := _twin(node, op)) is None:
                    return None
                twins[node] = twin
        elif isinstance(op, torch._ops.HigherOrderOperator) or _is_about_vmap(op):
            return None
        group = frozenset([node]).union(*(sharers[source] for source in _viewed(node)))
        sharers.update(dict.fromkeys(group, group))
    return twins


def _is_about_vmap(op: object) -> bool:
    """Such calls change the thread's state, and PyTorch's pass replaces them with batched ops."""
    return getattr(op, "__module__", None) == "torch._functorch.predispatch"


def _is_read_after(position: int, node: Node, order: dict[Node, int]) -> bool:
    return node.op == "placeholder" or any(order[user] > position for user in node.users)


def _viewed(node: Node) -> list[Node]:
    source = node.args[0] if node.target is operator.getitem else None
    if isinstance(op := node.target, OpOverload) and (parameter := schemas.viewed_parameter(op)):
        source = schemas.bind(op, node.args, node.kwargs)[parameter]
    return [
        each for each in (source if isinstance(source, list) else [source]) if type(each) is Node
    ]


def _twin(node: Node, op: OpOverload) -> OpOverload | None:
    """`half.add_(single)` gives half precision, and `half.add(single)` doesn't."""
    if op.namespace != "aten":  # elsewhere, `f` need not compute what `f_` does
        return None
    packet = getattr(torch.ops.aten, schemas.name_of(op).removesuffix("_"), None)
    twin = getattr(packet, op._overloadname, None)
    if twin in (None, op) or schemas.parameters_of(twin) != schemas.parameters_of(op):
        return None
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda arg: arg.meta["val"])
    try:
        result, expected = twin(*args, **kwargs), node.meta["val"]
    except RuntimeError:  # it can't be tried without real data
        return None
    alike = (result.dtype, repr(result.shape)) == (expected.dtype, repr(expected.shape))
    return twin if alike else None
