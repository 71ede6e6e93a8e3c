"""Making PyTensor 2's rewrites give the same graph every time.

They loop over sets of variables and nodes, which hash by address, so one graph comes out with 108,
111 or 112 nodes. While a rewrite runs, what it creates hashes by order of creation instead.
"""

import contextlib
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import cloudpickle

from ape.frontends.theano.library import Variable, library_named
from ape.frontends.theano.pickling import make_picklable
from ape.frontends.theano.walking import applied, leaves, list_of_nodes, stand_in

Ends = tuple[list[Variable], list[Variable]]

_PATCHING = threading.RLock()


def repeatably(
    rewrite: Callable[[Sequence[Variable], Sequence[Variable]], Ends],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
) -> Ends:
    """Ops hold sets of their inner variables, so none may cross from one hashing to the other."""
    private_copy = _unpickled(_pickled(inputs, outputs))
    with _PATCHING, _hashing_by_age():
        result = _pickled(*rewrite(*private_copy))
    return _unpickled(result)


@contextlib.contextmanager
def _hashing_by_age() -> Iterator[None]:
    ages: dict[int, tuple[int, object]] = {}  # holding each object keeps its address its own
    thread = threading.get_ident()

    def by_age(self: object) -> int:
        return ages[id(self)][0] if id(self) in ages else object.__hash__(self)

    def counting(initialise: Callable[..., None]) -> Callable[..., None]:
        def counted(self: object, *args: Any, **kwargs: Any) -> None:
            if threading.get_ident() == thread:
                ages.setdefault(id(self), (len(ages), self))
            initialise(self, *args, **kwargs)

        return counted

    graph = library_named("pytensor").graph
    with contextlib.ExitStack() as patches:
        for cls in (graph.Variable, graph.Apply):
            patches.enter_context(mock.patch.object(cls, "__hash__", by_age))
            patches.enter_context(mock.patch.object(cls, "__init__", counting(cls.__init__)))
        yield


def _pickled(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> bytes:
    """As a flat list, because pickle recurses along a chain of variables."""
    nodes = list_of_nodes(inputs, outputs)
    make_picklable(nodes)
    made = [variable for node in nodes for variable in node.outputs]
    free = {variable: stand_in(variable) for variable in (*leaves(nodes, outputs), *made, *inputs)}

    def freed(variables: Sequence[Variable]) -> list[Variable]:
        return [free[variable] for variable in variables]

    steps = [(node.op, freed(node.inputs), freed(node.outputs)) for node in nodes]
    return cloudpickle.dumps((freed(inputs), steps, freed(outputs)))  # type: ignore[no-any-return]


def _unpickled(data: bytes) -> Ends:
    inputs, steps, outputs = pickle.loads(data)
    bound = {variable: variable for variable in inputs}
    for op, args, results in steps:
        node = applied(op, [bound.get(arg, arg) for arg in args], results)
        for result, variable in zip(results, node.outputs, strict=True):
            bound.setdefault(result, variable)
    return inputs, [bound.get(output, output) for output in outputs]
