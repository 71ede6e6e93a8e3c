"""Gathering a large graph's nodes into few enough groups to read."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby

from ape.graph.record import NodeRecord

NodeGroup = tuple[str, list[NodeRecord]]

_DEEPEST = 8


def op_family(node: NodeRecord) -> str:
    """An op without its parameters: `Sum`, for `Sum{axis=0}`."""
    return re.split(r"[{(\[]", node.op, maxsplit=1)[0] or node.op


def module_at(node: NodeRecord, depth: int) -> str:
    return ".".join(node.module.split(".", depth)[:depth])


def module_depth(nodes: Sequence[NodeRecord], fits: Callable[[list[str]], bool]) -> int:
    """The deepest level of modules that `fits` and tells some nodes apart, or else 0."""
    chosen = 0
    for depth in range(1, _DEEPEST + 1):
        modules = [module_at(node, depth) for node in nodes]
        if not fits(modules):
            break
        if len(set(modules)) > 1:
            chosen = depth
    return chosen


def consecutive_groups(nodes: Sequence[NodeRecord], most: int) -> list[NodeGroup]:
    """Groups of neighbours in the topological order, so that no edge between them leads back.

    They follow the modules if those divide the graph well enough, and else are of equal length.
    """
    depth = module_depth(nodes, lambda modules: sum(1 for _ in groupby(modules)) <= most)
    runs = [(name, list(own)) for name, own in groupby(nodes, lambda n: module_at(n, depth))]
    length = math.ceil(len(nodes) / most)
    if depth and max(len(own) for _, own in runs) <= len(nodes) / 2:
        return [(name or _commonest_op(own), own) for name, own in runs]
    parts = [list(nodes[start : start + length]) for start in range(0, len(nodes), length)]
    return [(_range_label(part), part) for part in parts]


def _range_label(nodes: list[NodeRecord]) -> str:
    first, last = (module_at(node, 2) or node.name for node in (nodes[0], nodes[-1]))
    return first if first == last else f"{first} … {last}"


def _commonest_op(nodes: list[NodeRecord]) -> str:
    return Counter(map(op_family, nodes)).most_common(1)[0][0]
