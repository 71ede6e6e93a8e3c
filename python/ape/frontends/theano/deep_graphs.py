"""Keeping PyTensor's rewrites from failing, or taking quadratic time, on very deep graphs."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from ape.frontends.theano.library import Library, Variable

_FRAMES_PER_NODE = 3


@contextlib.contextmanager
def ready_for_depth(graph: Any, library: Library) -> Iterator[None]:
    """A context for rewriting a `FunctionGraph` of any depth."""
    if library.name == "pytensor" and (feature := _assumption_feature()):
        graph.attach_feature(feature())
    # Some rewrites recurse along a chain, such as a sum of a thousand terms.
    extra = _FRAMES_PER_NODE * len(graph.apply_nodes)
    sys.setrecursionlimit(sys.getrecursionlimit() + extra)
    try:
        yield
    finally:
        sys.setrecursionlimit(sys.getrecursionlimit() - extra)


@functools.cache
def _assumption_feature() -> type | None:
    """PyTensor 3's cache of facts such as "this matrix is diagonal", with cheaper invalidation.

    After each replacement, PyTensor visits every later node to forget which facts were unknown.
    """
    try:
        core = importlib.import_module("pytensor.assumptions.core")
    except ModuleNotFoundError:
        return None

    class Assumptions(core.AssumptionFeature):  # type: ignore[misc, name-defined]
        def _drop_unknown_downstream(self, changed: Iterable[Variable]) -> None:
            """Stop at a variable with nothing to forget: no later answer rests on a stale one."""
            pending = list(changed)
            for variable in pending:
                self._forget_unknown(variable)
            while pending:
                for node, _ in self.fgraph.clients.get(pending.pop(), ()):
                    pending += filter(self._forget_unknown, node.outputs)

        def _forget_unknown(self, variable: Variable) -> bool:
            keys = self._var_to_keys.get(variable, set())
            unknown = [k for k in keys if self.cache.get((variable, k)) is core.FactState.UNKNOWN]
            for key in unknown:
                del self.cache[variable, key]
                keys.remove(key)
            return bool(unknown)

    return Assumptions
