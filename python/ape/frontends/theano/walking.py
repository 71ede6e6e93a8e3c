"""Walking and copying graphs of variables, without recursion and in a repeatable order."""

from collections.abc import Iterable, Iterator, Sequence

from ape.frontends.theano.library import Apply, Op, Variable, inner_graph, is_a, library_of
from ape.frontends.theano.sources import mark, source_of
from ape.graph.dicts.dag import DagNode


def list_of_nodes(inputs: Iterable[Variable], outputs: Sequence[Variable]) -> list[Apply]:
    """The nodes between `inputs` and `outputs`, each after those that it needs."""
    given = set(inputs)
    order: dict[Apply, None] = {}
    stack = [(variable, False) for variable in reversed(outputs)]
    while stack:
        variable, expanded = stack.pop()
        node = variable.owner
        if node is None or variable in given or node in order:
            continue
        if expanded:
            order[node] = None
        else:
            stack.append((variable, True))
            stack.extend((arg, False) for arg in reversed(node.inputs))
    return list(order)


def with_inner_ops(ops: Iterable[Op]) -> Iterator[Op]:
    """The ops, and all that they hold at any depth: a Blockwise's core op, or a Scan's body."""
    pending = list(ops)
    while pending:
        yield (op := pending.pop())
        if hasattr(op, "core_op"):
            pending.append(op.core_op)
        elif inner := inner_graph(op):
            pending += [node.op for node in list_of_nodes(*inner)]


def leaves(nodes: Sequence[Apply], outputs: Sequence[Variable]) -> list[Variable]:
    """The variables that are used and that no node makes, in order of first use."""
    made = {variable for node in nodes for variable in node.outputs}
    used = [*(arg for node in nodes for arg in node.inputs), *outputs]
    return [variable for variable in dict.fromkeys(used) if variable not in made]


def node_of(apply: Apply) -> DagNode:
    return DagNode(apply.op, tuple(apply.inputs), tuple(apply.outputs))


def detached(variable: Variable, *, named: bool = True) -> Variable:
    """A new variable of the same type that belongs to no graph. A constant keeps its data."""
    name = variable.name if named else None
    if is_a(variable, "Constant"):
        return type(variable)(variable.type, variable.data, name=name)
    copy = variable.type.make_variable(name=name)
    mark([copy], source_of(variable))
    return copy


def applied(op: Op, args: Sequence[Variable], like: Sequence[Variable]) -> Apply:
    """A new node whose outputs have the types and names of `like`."""
    return library_of(op).graph.Apply(op, list(args), [detached(output) for output in like])


def copy_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """A copy that shares no variable with the original, so that rewrites can't touch that."""
    nodes = list_of_nodes(inputs, outputs)
    copies = {variable: detached(variable) for variable in (*leaves(nodes, outputs), *inputs)}
    for node in nodes:
        op = node.op.clone() if is_a(node.op, "HasInnerGraph") else node.op
        copy = applied(op, [copies[arg] for arg in node.inputs], node.outputs)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            copies.setdefault(old, new)
    return [copies[variable] for variable in inputs], [copies[variable] for variable in outputs]
