"""What the original APE's timing functions need to know about variables and nodes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ape.errors import InputError, unknown
from ape.frontends.theano.importing import checked_variables
from ape.frontends.theano.library import Apply, Variable, is_a
from ape.frontends.theano.samples import as_shape, sample_inputs
from ape.frontends.theano.walking import list_of_nodes
from ape.graph.graph import Graph
from ape.graph.protocols import Data


def named_nodes(inputs: Any, outputs: Any, graph: Graph) -> dict[Apply, str]:
    """Each of the user's nodes, with its name in the graph that was made of them, as written."""
    nodes = list_of_nodes(*checked_variables(inputs, outputs))
    return dict(zip(nodes, graph.nodes, strict=False))  # updates of shared state come last


def numeric_inputs(
    fgraph: Any, shapes: Mapping[Any, Sequence[int]], values: Mapping[Any, Data]
) -> dict[Variable, Data]:
    """Data for a graph's inputs, from mappings that may cover other graphs' variables as well."""
    fixed = ("Constant", "SharedVariable")
    labels = {v: str(v) for v in fgraph.inputs if not any(is_a(v, kind) for kind in fixed)}
    return sample_inputs(labels, _entries(labels, shapes), _entries(labels, values))[0]


def nbytes_of(variable: Variable, shapes: Mapping[Any, Sequence[int]]) -> int:
    if not hasattr(variable, "dtype"):
        raise InputError(f"a transfer's size comes from a tensor variable, not from {variable!r}")
    found = _entries([variable], shapes)
    if not found:
        raise unknown("variable", str(variable), map(str, shapes))
    shape = as_shape(found[variable], str(variable))
    if len(shape) != variable.type.ndim:
        raise InputError(f"{variable} has {variable.type.ndim} dimensions, but got shape {shape}")
    return math.prod(shape) * int(np.dtype(variable.dtype).itemsize)


def _entries(variables: Any, mapping: Mapping[Any, Any]) -> dict[Variable, Any]:
    """Each variable's entry in `mapping`, whose keys are variables or their printed names."""
    keys = {variable: variable if variable in mapping else str(variable) for variable in variables}
    return {variable: mapping[key] for variable, key in keys.items() if key in mapping}
