"""Fusing an elementwise node into the reduction that consumes it, so its result is never stored."""

from collections import Counter
from collections.abc import Sequence

from ape.frontends.theano.host_side import stays_on_host
from ape.frontends.theano.library import Apply, Op, Variable, family, inner_graph, library_of
from ape.frontends.theano.walking import applied, list_of_nodes


def fuse_reductions(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of a copy of the graph, in which each such pair is one `OpFromGraph`."""
    nodes = list_of_nodes(inputs, outputs)
    uses = Counter([*(arg for node in nodes for arg in node.inputs), *outputs])
    new: dict[Variable, Variable] = {}
    for node in nodes:
        op, args = node.op, node.inputs
        if _is_pair(node) and uses[args[0]] == 1 and not stays_on_host(node):
            op, args = _fused_op(args[0].owner, node), args[0].owner.inputs
        rebuilt = applied(op, [new.get(arg, arg) for arg in args], node.outputs)
        new.update(zip(node.outputs, rebuilt.outputs, strict=True))
    return [new.get(output, output) for output in outputs]


def fused_parts(op: Op) -> tuple[Apply, Apply] | None:
    """The elementwise node and the reduction, if that is all that the op has inside."""
    inner = inner_graph(op) if family(op) == "OpFromGraph" else None
    if inner is None or len(inner[1]) != 1:
        return None
    reduction = inner[1][0].owner
    if reduction is None or not _is_pair(reduction):
        return None
    elementwise = reduction.inputs[0].owner
    return (elementwise, reduction) if list(elementwise.inputs) == inner[0] else None


def _is_pair(node: Apply) -> bool:
    producer = node.inputs[0].owner if family(node.op) == "CAReduce" else None
    return producer is not None and family(producer.op) == "Elemwise" and len(producer.outputs) == 1


def _fused_op(elementwise: Apply, reduction: Apply) -> Op:
    args = [arg.type() for arg in elementwise.inputs]
    elements = applied(elementwise.op, args, elementwise.outputs).outputs
    results = applied(reduction.op, elements, reduction.outputs).outputs
    builders = library_of(reduction).submodule("compile.builders")
    return builders.OpFromGraph(args, results, inline=True)
