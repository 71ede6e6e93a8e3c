"""Making the library's ops picklable, so that they can be sent to a worker."""

import contextlib
import copyreg
import pickle
from collections.abc import Iterable
from typing import Any

import cloudpickle

from ape.frontends.siblings import workers_can_import
from ape.frontends.theano.library import Apply, Op, is_a
from ape.frontends.theano.walking import with_inner_ops


def make_picklable(nodes: Iterable[Apply]) -> None:
    """Prepare the nodes' ops, and the ops inside those, for cloudpickle."""
    for op in with_inner_ops(node.op for node in nodes):
        if is_a(op, "CAReduce"):
            op.__dict__.pop("_ufunc", None)  # it can't be pickled, and the op makes another
        elif is_a(op, "FromFunctionOp"):
            cloudpickle.Pickler.dispatch_table[type(op)] = _reduce_wrapped_function


def renew_inner_graphs(nodes: Iterable[Apply]) -> None:
    """Numba rewrites an op's inner graph in place, which fails on one that has been pickled."""
    for op in with_inner_ops(node.op for node in nodes):
        if is_a(op, "HasInnerGraph") and is_a(vars(op).get("fgraph"), "FunctionGraph"):
            op.fgraph = op.fgraph.clone()


def _reduce_wrapped_function(op: Op) -> Any:
    """Pickle a `wrap_py` op by name if a worker can import that, and otherwise by value."""
    with contextlib.suppress(pickle.PicklingError):
        load, (module, name) = op.__reduce__()
        if workers_can_import(module):
            return load, (module, name)
    return copyreg.__newobj__, (type(op),), vars(op)  # type: ignore[attr-defined]
