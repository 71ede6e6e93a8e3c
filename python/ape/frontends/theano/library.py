"""The few things that ape needs from PyTensor or Theano, under one set of names."""

import functools
import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

# The libraries' classes differ by version and by library, so they are not typed further.
Variable = Any
Apply = Any
Op = Any

_NAMES = ("pytensor", "theano")
_NOT_DENSE = ("gpuarray", "sandbox", "sparse", "typed_list", "xtensor")  # subpackages


@dataclass(frozen=True)
class Library:
    name: str
    module: Any
    graph: Any  # the module with Apply, Constant and Variable
    function_graph: Callable[..., Any]
    query: Callable[..., Any]  # selects rewrites by their tags
    change_flags: Callable[..., AbstractContextManager[Any]]

    def submodule(self, name: str) -> Any:
        return importlib.import_module(f"{self.name}.{name}")

    def no_compiler(self) -> AbstractContextManager[Any]:
        """A context with `cxx` empty. Otherwise some ops' Python code quietly compiles C."""
        return self.change_flags(cxx="")


@functools.cache
def library_named(name: str) -> Library:
    module = importlib.import_module(name)
    if name == "theano":
        gof = module.gof
        change_flags = module.configparser.change_flags
        return Library(name, module, gof.graph, gof.FunctionGraph, gof.Query, change_flags)
    graph = module.graph
    query = graph.rewriting.db.RewriteDatabaseQuery
    return Library(
        name, module, graph.basic, graph.fg.FunctionGraph, query, module.config.change_flags
    )


def library_of(thing: object) -> Library:
    """The library that a variable, node, type or op comes from."""
    return library_named(next(filter(None, map(_library_name, type(thing).__mro__))))


def is_a(thing: object, name: str) -> bool:
    """`isinstance` for a class of either library, wherever that version keeps it."""
    return name in _library_classes(type(thing))  # type: ignore[arg-type]


def family(op: Op) -> str | None:
    """The `class_name` of the library's class that computes for `op`: CAReduce for a Sum.

    It is None for a user's op, even one that overrides a library op and so only looks like it.
    """
    return _family(type(op))  # type: ignore[arg-type]


def class_name(cls: type) -> str | None:
    """The name under which ape's tables know a library class. A user's class has none.

    Ops on other values than dense tensors reuse names, so they get a prefix: `sparse.Dot`.
    """
    if not _library_name(cls):
        return None
    package = [*cls.__module__.split("."), ""][1]
    return f"{package}.{cls.__name__}" if package in _NOT_DENSE else cls.__name__


def is_dense(variable: Variable) -> bool:
    """Whether its data is a NumPy array. A sparse matrix's type is a subclass of TensorType."""
    return class_name(type(variable.type)) == "TensorType"


def is_sparse(variable: Variable) -> bool:
    return (class_name(type(variable.type)) or "").startswith("sparse.")


def is_builtin(thing: object) -> bool:
    return is_builtin_class(type(thing))


def is_builtin_class(cls: type) -> bool:
    return _library_name(cls) is not None


def inner_graph(op: Op) -> tuple[list[Variable], list[Variable]] | None:
    """The inputs and outputs inside a Scan, OpFromGraph, Composite or ScalarLoop."""
    for prefix in ("inner_", "local_", ""):
        inputs, outputs = (getattr(op, prefix + end, None) for end in ("inputs", "outputs"))
        if isinstance(inputs, list | tuple) and outputs and is_a(outputs[0], "Variable"):
            return list(inputs), list(outputs)
    return None


@functools.cache
def _family(op_class: type) -> str | None:
    for cls in op_class.__mro__:
        if {"perform", "make_thunk", "impl"} & vars(cls).keys():
            name = class_name(cls)
            return "CAReduce" if name and "CAReduce" in name else name
    return None


@functools.cache
def _library_classes(cls: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in cls.__mro__ if _library_name(base))


def _library_name(cls: type) -> str | None:
    package = cls.__module__.partition(".")[0]
    return package if package in _NAMES else None
