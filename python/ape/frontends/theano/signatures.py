"""A node's signature, from its structure. `str(op)` collides; hashes and pickles vary by process.

Code can't be hashed reliably, so a signature only says whether any of a user's is involved.
"""

import dataclasses
import hashlib
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ape.frontends.theano.host_side import is_host_side
from ape.frontends.theano.library import Apply, Op, family, inner_graph, is_a, is_builtin_class
from ape.frontends.theano.walking import leaves, list_of_nodes
from ape.graph.fingerprint import digest

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_LIBRARIES = ("builtins", "numpy", "pytensor", "scipy", "theano")


class Signature(NamedTuple):
    digest: str
    has_user_code: bool  # or any other object whose effect the digest doesn't cover


def signature(node: Apply) -> Signature:
    """Hash the op's class, properties and inner graph, and the node's types."""
    args = [(arg.type, is_host_side(arg)) for arg in node.inputs]
    walk = _Walk()
    facts = walk.facts((node.op, args, [output.type for output in node.outputs]))
    return Signature(digest(facts), walk.met_user_code)


class _Walk:
    """Describes an object by its parts, and notices users' code among them."""

    def __init__(self) -> None:
        self.met_user_code = False

    def facts(self, thing: Any, enclosing: frozenset[int] = frozenset()) -> object:
        """Nested tuples of plain data, whose repr is the same in every process."""
        if isinstance(thing, _PLAIN):
            return thing
        if id(thing) in enclosing:
            return "itself"
        enclosing |= {id(thing)}
        name, parts = type(thing).__qualname__, _parts(thing)
        self.met_user_code |= parts is None or _is_user_code(thing)
        if isinstance(parts, set | frozenset):
            return name, sorted(repr(self.facts(part, enclosing)) for part in parts)
        return name, *(self.facts(part, enclosing) for part in parts or ())


def _is_user_code(thing: Any) -> bool:
    if is_a(thing, "Op"):
        return family(thing) == "FromFunctionOp" or any(map(_adds_code, type(thing).__mro__))
    if isinstance(thing, types.FunctionType | types.ModuleType):
        module = getattr(thing, "__module__", thing.__name__) or ""
        return module.partition(".")[0] not in _LIBRARIES
    return False


def _adds_code(cls: type) -> bool:
    """Whether a user's class defines more than special methods, which only build or print an op."""
    if is_builtin_class(cls) or cls.__module__ in ("abc", "builtins", "typing"):
        return False
    return any(not name.startswith(("__", "_abc_")) for name in vars(cls))


def _parts(thing: Any) -> Iterable[Any] | None:
    """The parts that identify an object, or None if ape doesn't know its kind."""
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
    if isinstance(thing, _CODE):
        return (thing.__qualname__ if isinstance(thing, types.FunctionType) else thing.__name__,)
    if dataclasses.is_dataclass(thing):
        return [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    return None


def _op_parts(op: Op) -> list[object]:
    props = getattr(op, "__props__", None)
    parts: list[object] = [getattr(op, name) for name in props or ()]
    if inner := inner_graph(op):
        parts += [_graph_parts(*inner), getattr(op, "info", None), getattr(op, "is_while", None)]
    elif props is None and not is_a(op, "ScalarOp"):
        parts.append({k: v for k, v in vars(op).items() if isinstance(v, (*_PLAIN, tuple, list))})
    return parts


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
