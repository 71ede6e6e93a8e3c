"""The graph as PyTensor or Theano runs it."""

import copy
import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.frontends.theano.dtypes import as_declared
from ape.frontends.theano.library import Apply, Variable, family, inner_graph, library_of
from ape.frontends.theano.walking import list_of_nodes
from ape.graph.graph import Baseline
from ape.graph.protocols import Data

_MOST_ITERATIONS = 300_000  # about a second
_ITERATIONS_PER_CALL = 10  # running a node once costs as much as this many in a Python loop


@dataclass(frozen=True)
class WrittenGraph:
    """The user's own variables, before any rewrite."""

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    shared: Sequence[Variable]
    updates: Mapping[Variable, Variable]
    samples: Mapping[Variable, Data]


def baseline_of(graph: WrittenGraph, rewritten: bool) -> Baseline:
    name = f"{library_of(graph.outputs[0]).name}.function"
    reference = functools.partial(_reference, graph, rewritten)
    return Baseline(name, functools.partial(_prepare, graph), reference)


def _prepare(graph: WrittenGraph, mode: object = None) -> Callable[[], Sequence[Data]]:
    module = library_of(graph.outputs[0]).module
    # The shared variables are copied, so that the user's random states don't advance.
    copies = {v: module.shared(copy.deepcopy(graph.samples[v])) for v in graph.shared}
    function = module.function(
        graph.inputs,
        graph.outputs,
        mode=mode,
        givens=copies,
        updates={copies[variable]: new for variable, new in graph.updates.items()},
        no_default_updates=True,
        on_unused_input="ignore",
    )
    values = [graph.samples[variable] for variable in graph.inputs]
    return lambda: function(*values)


def _reference(graph: WrittenGraph, rewritten: bool) -> Sequence[Data] | None:
    """The outputs from the library's Python linker, with no rewrites."""
    library = library_of(graph.outputs[0])
    links = library.submodule("gof.link" if library.name == "theano" else "link.basic")
    # PyTensor 3.4 rewrites inner graphs by the linker's class, and has no rule for a WrapLinker.
    wrapping = type("WrapLinker", (links.WrapLinker, links.PerformLinker), {})
    linker = wrapping([links.PerformLinker()], _IterationLimit())
    try:
        with library.change_flags(cxx="", mode="FAST_COMPILE"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            outputs = _prepare(graph, library.module.Mode(linker, None))()
    except Exception:  # it is too slow, or some op has no Python code for these arguments
        return None
    # The rewrites make formulas such as log(1 + exp(x)) stable, where the written one overflows.
    return None if rewritten and not all(map(_is_finite, outputs)) else outputs


def _is_finite(data: Data) -> bool:
    return (
        not isinstance(data, np.ndarray)
        or data.dtype.kind not in "fc"
        or bool(np.isfinite(data).all())
    )


class _IterationLimit:
    """Runs each node for a `WrapLinker`, and raises before Python's loops would take too long.

    Results get their declared dtypes, so that the outputs can be compared with ape's.
    """

    def __init__(self) -> None:
        self._iterations = 0

    def __call__(self, *context: Any) -> None:
        node, thunk = context[-2:]
        self._iterations += _python_iterations(node, [cell[0] for cell in thunk.inputs])
        if self._iterations > _MOST_ITERATIONS:
            raise TimeoutError
        thunk()
        results = as_declared(node)([cell[0] for cell in thunk.outputs])
        for cell, result in zip(thunk.outputs, results, strict=True):
            cell[0] = result


def _python_iterations(node: Apply, args: Sequence[Data]) -> int:
    """An estimate of the iterations that the op's Python code makes outside NumPy."""
    kind, shapes = family(node.op), [getattr(arg, "shape", ()) for arg in args]
    if kind == "Elemwise":
        return _loop_count(node) * math.prod(np.broadcast_shapes(*shapes))
    if kind == "Blockwise" and not _has_gufunc(node.op):
        batches = (shape[: node.op.batch_ndim(node)] for shape in shapes)
        return _ITERATIONS_PER_CALL * math.prod(np.broadcast_shapes(*batches))
    if kind == "Scan" and (body := inner_graph(node.op)):
        # Scan fuses its body, and fused nodes loop in Python.
        widest = max(math.prod(shape[1:]) for shape in shapes)
        return int(args[0]) * len(list_of_nodes(*body)) * (_ITERATIONS_PER_CALL + widest)
    return _loop_count(node) * max(map(math.prod, shapes), default=1)


def _has_gufunc(op: Any) -> bool:
    return bool(op.gufunc_spec or getattr(op.core_op, "gufunc_spec", None))


def _loop_count(node: Apply) -> int:
    """How many scalar ops in the node are applied to one element at a time."""
    scalar_op = getattr(node.op, "scalar_op", None)
    if body := inner_graph(scalar_op or node.op):
        nodes = list_of_nodes(*body)
        if scalar_op is None:
            return sum(map(_loop_count, nodes))
        return len(nodes) * _ITERATIONS_PER_CALL
    if scalar_op is None:
        return 0
    spec = getattr(scalar_op, "nfunc_spec", None)
    return int(not spec or (family(node.op) == "Elemwise" and spec[1] != len(node.inputs)))
