"""An Elemwise's scalar op as a flat list of nodes, for both the CPU and the GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ape.frontends.theano.library import Apply, Op, Variable, family, is_a, is_builtin
from ape.frontends.theano.walking import leaves, list_of_nodes
from ape.graph.protocols import Data

_RENAMED_SINCE_THEANO = {
    "Inv": "Reciprocal",
    "Sgn": "Sign",
    "ScalarSigmoid": "Sigmoid",
    "ScalarSoftplus": "Softplus",
    "ScalarMaximum": "Maximum",
    "ScalarMinimum": "Minimum",
}


@dataclass(frozen=True)
class ScalarNode:
    op: Op
    args: tuple[int, ...]
    results: tuple[int, ...]


@dataclass
class ScalarGraph:
    """Scalar nodes in order. Each value is a numbered register, and the inputs come first."""

    dtypes: list[str]
    constants: dict[int, np.generic] = field(default_factory=dict)
    nodes: list[ScalarNode] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    def add_register(self, dtype: str) -> int:
        self.dtypes.append(dtype)
        return len(self.dtypes) - 1


def scalar_name(op: Op) -> str | None:
    """PyTensor's name for a scalar op, or None for a user's own."""
    name = type(op).__name__
    return _RENAMED_SINCE_THEANO.get(name, name) if is_builtin(op) else None


def flatten(op: Op, dtypes: Sequence[str], output_dtypes: Sequence[str]) -> ScalarGraph:
    graph = ScalarGraph(list(dtypes))
    graph.outputs = _add_op(graph, op, list(range(len(dtypes))), output_dtypes)
    return graph


def flatten_elemwise(node: Apply) -> ScalarGraph:
    return flatten(node.op.scalar_op, _dtypes(node.inputs), _dtypes(node.outputs))


def flatten_body(op: Op) -> ScalarGraph:
    """The graph inside a ScalarLoop."""
    graph = ScalarGraph(_dtypes(op.inputs))
    graph.outputs = _add_body(graph, op, list(range(len(op.inputs))))
    return graph


def _add_op(graph: ScalarGraph, op: Op, args: list[int], dtypes: Sequence[str]) -> list[int]:
    if family(op) == "Composite":
        return _add_body(graph, op, args)
    results = [graph.add_register(dtype) for dtype in dtypes]
    graph.nodes.append(ScalarNode(op, tuple(args), tuple(results)))
    return results


def _add_body(graph: ScalarGraph, op: Op, args: list[int]) -> list[int]:
    registers = dict(zip(op.inputs, args, strict=True))
    nodes = list_of_nodes(op.inputs, op.outputs)
    for leaf in leaves(nodes, op.outputs):
        if is_a(leaf, "Constant"):
            registers[leaf] = graph.add_register(leaf.type.dtype)
            graph.constants[registers[leaf]] = np.dtype(leaf.type.dtype).type(leaf.data)
    for node in nodes:
        results = _add_op(
            graph, node.op, [registers[v] for v in node.inputs], _dtypes(node.outputs)
        )
        registers.update(zip(node.outputs, results, strict=True))
    return [registers[variable] for variable in op.outputs]


def _dtypes(variables: Sequence[Variable]) -> list[str]:
    return [variable.type.dtype for variable in variables]


def broadcaster(variables: Sequence[Variable], ndim: int) -> Callable[..., tuple[int, ...]]:
    """A function from the variables' data to the shape of their first `ndim` axes together.

    NumPy broadcasts any axis of length 1. PyTensor broadcasts only those declared so.
    """
    full = [
        [i for i, variable in enumerate(variables) if not variable.type.broadcastable[axis]]
        for axis in range(ndim)
    ]

    def shape_of(*args: Data) -> tuple[int, ...]:
        shape = []
        for axis, positions in enumerate(full):
            length = args[positions[0]].shape[axis] if positions else 1
            for position in positions[1:]:
                if args[position].shape[axis] != length:
                    shapes = " and ".join(str(args[i].shape) for i in (positions[0], position))
                    raise ValueError(f"shapes {shapes} don't match along axis {axis}")
            shape.append(length)
        return tuple(shape)

    return shape_of
