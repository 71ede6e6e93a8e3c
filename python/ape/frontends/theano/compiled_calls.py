"""The `compiled` CPU runner: each node as a function of the library's own fast back end."""

import copy
import importlib.metadata
from collections.abc import Sequence
from typing import Any

from ape.errors import InputError
from ape.frontends.theano import numpy_calls
from ape.frontends.theano.dtypes import as_declared
from ape.frontends.theano.library import Apply, Library, family, is_a, library_of
from ape.graph.protocols import Call, Data


def compiler(library: Library) -> str:
    """The compiler's name and version. It raises if there is none, or Python would be timed."""
    if is_a(_mode(library).linker, "NumbaLinker"):
        return f"numba {importlib.metadata.version('numba')}"
    if not library.module.config.cxx:
        raise InputError(
            f"--cpu compiled needs a C++ compiler, and {library.name}'s `cxx` flag names none"
        )
    return f"c++ {library.submodule('configdefaults').gcc_version_str}"


def prepare(node: Apply) -> Call:
    if family(node.op) == "AllocEmpty":
        return numpy_calls.alloc_empty(node)
    library = library_of(node)
    variable = [i for i, arg in enumerate(node.inputs) if not is_a(arg, "Constant")]
    views = getattr(node.op, "view_map", {})
    destroyed = numpy_calls.destroyed_args(node)
    # Without `borrow` a view would be copied. With it, other outputs' memory would be reused.
    function = library.module.function(
        [library.module.In(node.inputs[i], borrow=True, mutable=i in destroyed) for i in variable],
        [library.module.Out(output, borrow=i in views) for i, output in enumerate(node.outputs)],
        mode=_mode(library).excluding("constant_folding"),
        on_unused_input="ignore",
        accept_inplace=True,
    )
    function.trust_input = True
    convert = as_declared(node)

    def call(*args: Data) -> Sequence[Data]:
        given = [copy.deepcopy(args[i]) if i in destroyed else args[i] for i in variable]
        return convert(function(*given))

    return call


def _mode(library: Library) -> Any:
    return library.submodule("compile.mode").get_mode("FAST_RUN")
