"""When two nodes do the same work. `str(op)` collides, and hashes and pickles vary by process."""

import dataclasses
import hashlib
import inspect
import types
import uuid
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from ape.frontends.theano.gpu.custom import registered_for
from ape.frontends.theano.host_side import is_host_side
from ape.frontends.theano.library import (
    Apply,
    Op,
    family,
    inner_graph,
    is_a,
    is_builtin,
    is_builtin_class,
)
from ape.frontends.theano.walking import leaves, list_of_nodes

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype)
_THIS_PROCESS = uuid.uuid4().hex

# These do the same work whatever floats they are given.
_FLOAT_BLIND = frozenset(
    """AdvancedIncSubtensor AdvancedIncSubtensor1 AdvancedSubtensor AdvancedSubtensor1 Alloc
    BatchedDot CAReduce CheckAndRaise Cholesky CumOp DeepCopyOp DimShuffle Dot
    ExtractDiag IfElse IncSubtensor Join LogSoftmax LUFactor MakeVector Reshape ScalarFromTensor
    Shape Shape_i Softmax Solve SolveTriangular SpecifyShape Split Subtensor
    TensorFromScalar""".split()  # noqa: SIM905
)
# These iterate until they converge, or have short cuts for some values.
_STEERED_SCALAR_OPS = frozenset(
    """BetaInc BetaIncInv GammaInc GammaIncC GammaIncCInv GammaIncInv Hyp2F1 Ive Jv Kve PolyGamma
    Pow ScalarLoop""".split()  # noqa: SIM905
)


def signature(node: Apply) -> str:
    """A hash of the op's class, properties and inner graph, and of the node's types."""
    args = [(arg.type, is_host_side(arg)) for arg in node.inputs]
    facts = _facts((node.op, args, [output.type for output in node.outputs]))
    return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()


def value_dependent_args(node: Apply) -> list[int]:
    """Integers and masks always may steer. So may floats, unless the op is known not to care."""
    if not _is_float_blind(node.op) or _has_sparse_values(node):
        return list(range(len(node.inputs)))
    dtypes = [getattr(arg.type, "dtype", "") for arg in node.inputs]
    return [i for i, dtype in enumerate(dtypes) if not dtype.startswith(("float", "complex"))]


def _has_sparse_values(node: Apply) -> bool:
    """A sparse matrix's shape says nothing of how many entries it has."""
    return any(hasattr(variable.type, "format") for variable in (*node.inputs, *node.outputs))


def _is_float_blind(op: Op) -> bool:
    name = family(op)
    if name in ("Elemwise", "Blockwise"):
        return _is_float_blind(op.scalar_op if name == "Elemwise" else op.core_op)
    if name is None or name in _STEERED_SCALAR_OPS:
        return False
    if name == "Scan" and (op.as_while if hasattr(op, "as_while") else op.info.as_while):
        return False
    if inner := inner_graph(op):
        return all(_is_float_blind(node.op) for node in list_of_nodes(*inner))
    return name in _FLOAT_BLIND or is_a(op, "ScalarOp")


def _facts(thing: Any, enclosing: frozenset[int] = frozenset()) -> object:
    """Nested tuples of plain data, whose repr is the same in every process."""
    if isinstance(thing, _PLAIN):
        return thing
    if id(thing) in enclosing:
        return "itself"
    enclosing |= {id(thing)}
    name = type(thing).__qualname__
    parts = _parts(thing)
    if isinstance(parts, set | frozenset):
        return name, sorted(repr(_facts(part, enclosing)) for part in parts)
    return name, *(_facts(part, enclosing) for part in parts)


def _parts(thing: Any) -> Any:
    if isinstance(thing, tuple | list | set | frozenset):
        return thing
    if isinstance(thing, Mapping):
        return sorted(thing.items(), key=lambda item: repr(item[0]))
    if isinstance(thing, slice):
        return thing.start, thing.stop, thing.step
    if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        return thing.dtype, thing.shape, hashlib.sha256(thing.tobytes()).hexdigest()
    if is_a(thing, "Op"):
        return _op_parts(thing)
    if is_a(thing, "Type"):
        return getattr(thing, "dtype", None), getattr(thing, "broadcastable", None)
    if is_a(thing, "FrozenFunctionGraph") or is_a(thing, "FunctionGraph"):
        return _graph_parts(list(thing.inputs), list(thing.outputs))
    if isinstance(thing, type | types.ModuleType | np.ufunc | types.BuiltinFunctionType):
        return (thing.__name__,)
    if isinstance(thing, types.FunctionType):
        return _function_parts(thing)
    if isinstance(thing, types.CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    if dataclasses.is_dataclass(thing):
        return [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    # These may differ between processes. That costs a measurement, but can't confuse two ops.
    try:
        return (hashlib.sha256(cloudpickle.dumps(thing)).hexdigest(),)
    except Exception:  # a lock or a loaded library, which a user's module may hold
        return _THIS_PROCESS, id(thing)


def _op_parts(op: Op) -> list[object]:
    parts: list[object] = [getattr(op, name) for name in getattr(op, "__props__", None) or ()]
    if inner := inner_graph(op):
        parts += [_graph_parts(*inner), getattr(op, "info", None), getattr(op, "is_while", None)]
    elif family(op) == "FromFunctionOp" or (
        getattr(op, "__props__", None) is None and not is_builtin(op)
    ):
        parts.append(vars(op))
    elif getattr(op, "__props__", None) is None and not is_a(op, "ScalarOp"):
        parts.append({k: v for k, v in vars(op).items() if isinstance(v, (*_PLAIN, tuple, list))})
    if form := registered_for(op):
        parts += [form, type(form).__call__]
    if family(op) is None:  # a user's op may be edited between two runs
        parts += _own_methods(op)
    return parts


def _own_methods(op: Op) -> list[object]:
    """Those of the user's classes. The library adds special methods to them, which do no work."""
    return [
        getattr(member, "__func__", member)
        for cls in type(op).__mro__
        if not is_builtin_class(cls)
        for name, member in vars(cls).items()
        if isinstance(member, types.FunctionType | staticmethod | classmethod)
        and not name.startswith("__")
    ]


def _graph_parts(inputs: list[Any], outputs: list[Any]) -> list[object]:
    nodes = list_of_nodes(inputs, outputs)
    sources = list(dict.fromkeys([*inputs, *leaves(nodes, outputs)]))
    made = [variable for node in nodes for variable in node.outputs]
    number = {variable: index for index, variable in enumerate([*sources, *made])}
    return [
        [(variable.type, getattr(variable, "data", None)) for variable in sources],
        [(n.op, [number[v] for v in n.inputs], [v.type for v in n.outputs]) for n in nodes],
        [number[variable] for variable in outputs],
    ]


def _function_parts(function: types.FunctionType) -> list[object]:
    if (function.__module__ or "").partition(".")[0] in ("pytensor", "theano", "numpy", "scipy"):
        return [function.__qualname__]
    used = inspect.getclosurevars(function)
    return [
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        used.nonlocals,
        used.globals,
    ]
