"""Deciding which of a graph's values are really computed, and which are made up."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from ape.graph.graph import Graph, program_of
from ape.graph.program import Program, ProgramNode
from ape.graph.protocols import Layout

_LARGE_WEIGHT_NBYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Outline:
    """A program with only the samples that some node's work depends on. It can go to a worker."""

    program: Program
    leaves: Mapping[str, Layout]  # of every value that no node makes, with a sample or not
    buffers: Mapping[str, str]  # for each of those, the first that lies in the same memory
    weights: frozenset[str]  # resident matrices of floats, and their views
    needed: frozenset[str]  # values that some node's work depends on, and their ancestors
    cut_nodes: frozenset[str]  # their ancestors are not computed, so float outputs are made up
    assumed: frozenset[str]  # values that are made up, or are computed from some that are

    @property
    def withheld_nbytes(self) -> int:
        """The size of the samples that the worker isn't sent."""
        names = self.leaves.keys() - self.program.samples.keys()
        return sum(self.leaves[name].distinct_nbytes for name in names)


def outline_of(graph: Graph) -> Outline:
    """Follow each needed value back through its ancestors, as far as the nearest weights.

    To go past those would be to run the whole model, as a late layer's routing depends on all of
    it. Only an argument that must be valid, such as a matrix to factorise, is followed to the end.
    """
    program, arrays = program_of(graph), graph.frontend.arrays
    leaves = {name: arrays.layout(data) for name, data in program.samples.items()}
    resident = (graph.names[value] for value in graph.resident)
    matrices = {name for name in resident if is_float(leaves[name]) and len(leaves[name].shape) > 1}
    weights = _with_views(program, matrices)

    exact = _with_ancestors(program, lambda node: node.job.constrained_args())
    large = {name for name in matrices if leaves[name].nbytes >= _LARGE_WEIGHT_NBYTES}
    withheld = (large - exact) | {graph.names[value] for value in graph.dataless}
    assumed = _with_descendants(program, withheld)
    cut_nodes = frozenset(
        node.name
        for node in program.nodes
        if exact.isdisjoint(node.outputs)
        and not weights.isdisjoint(node.args)
        and not assumed.isdisjoint(node.args)
    )
    needed = _with_ancestors(program, positions_with_values, cut_nodes)
    wanted = needed - withheld
    sent = {name: data for name, data in program.samples.items() if name in wanted}
    firsts: dict[int, str] = {}
    return Outline(
        program=dataclasses.replace(program, samples=sent),
        leaves=leaves,
        buffers={
            name: firsts.setdefault(arrays.storage(data), name)
            for name, data in program.samples.items()
        },
        weights=weights,
        needed=needed,
        cut_nodes=cut_nodes,
        assumed=assumed,
    )


def positions_with_values(node: ProgramNode) -> list[int]:
    """The positions of the arguments for which random numbers won't do."""
    return sorted({*node.job.value_dependent_args(), *node.job.constrained_args()})


def is_float(layout: Layout) -> bool:
    """Whether it is an array of real or complex floats, and not Python's own `float`."""
    return layout.dtype.startswith(("float", "bfloat", "complex")) and not layout.dtype.isalpha()


def _with_ancestors(
    program: Program,
    positions: Callable[[ProgramNode], Iterable[int]],
    cut_nodes: Collection[str] = (),
) -> frozenset[str]:
    """The arguments at `positions`, and their ancestors as far as the outputs of `cut_nodes`."""
    found: set[str] = set()
    for node in reversed(program.nodes):
        if node.name not in cut_nodes and not found.isdisjoint(node.outputs):
            found.update(node.args)
        found.update(node.args[position] for position in positions(node))
    return frozenset(found)


def _with_descendants(program: Program, values: Iterable[str]) -> frozenset[str]:
    found = set(values)
    for node in program.nodes:
        if not found.isdisjoint(node.args):
            found.update(node.outputs)
    return frozenset(found)


def _with_views(program: Program, values: Iterable[str]) -> frozenset[str]:
    found = set(values)
    for node in program.nodes:
        views = node.bases.items()
        found.update([node.outputs[view] for view, base in views if node.args[base] in found])
    return frozenset(found)
