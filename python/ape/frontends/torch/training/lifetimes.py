"""What a training step's graph doesn't say of the memory that PyTorch's own loop uses."""

import operator
from collections.abc import Collection, Mapping, Sequence

from torch import fx

from ape.frontends.torch.training.trace import Trace
from ape.graph.dicts.dag import DagNode, Key, Value


def kept_until(
    trace: Trace, values: Mapping[fx.Node, str], nodes: Sequence[DagNode]
) -> dict[Value, Key]:
    """For each allocation, the last of the nodes that PyTorch runs before it is freed."""
    keys = {value: node.key for node in nodes for value in node.outputs}
    latest, last_by = None, {}
    for traced in trace.graph.nodes:
        made = (values.get(each) for each in (traced, *filter(_is_item, traced.users)))
        latest = last_by[traced] = next(filter(None, map(keys.get, made)), latest)
    return {
        value: last_by[each.freed_after] if each.freed_after else nodes[-1].key
        for each in trace.storages
        if (value := values.get(each.whole)) in keys
    }


def in_place(
    trace: Trace, values: Mapping[fx.Node, str], nodes: Sequence[DagNode], stored: Collection[str]
) -> dict[Value, Value]:
    """Each result that PyTorch writes over an argument, and that argument."""
    args = {value: node.args for node in nodes for value in node.outputs}
    traced = trace.in_place | _accumulations(trace)
    pairs = ((values.get(new), values.get(old)) for new, old in traced.items())
    return {new: old for new, old in pairs if old in args.get(new, ()) and old not in stored}


def omitted_nbytes(trace: Trace, values: Mapping[fx.Node, str], nodes: Sequence[DagNode]) -> int:
    """The size of what PyTorch computes and the step doesn't need, such as an accuracy."""
    made = {value for node in nodes for value in node.outputs}
    unread = (each for each in trace.storages if values.get(each.whole) not in made)
    return sum(each.whole.meta["val"].nbytes for each in unread if each.whole not in trace.sources)


def _accumulations(trace: Trace) -> dict[fx.Node, fx.Node]:
    """Untraced, autograd adds one gradient to another in place if nothing else holds its memory.

    A view's base does, so the transposed gradients of a weight that is used twice get a new sum.
    """
    return {
        node: old
        for storage in trace.storages
        if (node := storage.freed_after) and node in trace.sums_onto_bases
        if node.meta["phase"] == "backward" and (old := node.args[0]) in storage.views.values()
        if old.meta["val"].nbytes == node.meta["val"].nbytes == storage.whole.meta["val"].nbytes
    }


def _is_item(node: fx.Node) -> bool:
    return node.target is operator.getitem
