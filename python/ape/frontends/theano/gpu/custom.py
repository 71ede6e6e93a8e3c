"""Users' own GPU forms."""

from collections.abc import Callable, Sequence
from typing import Any

import apecore
from ape.errors import InputError, WrongTypeError
from ape.frontends.theano.host_side import is_array
from ape.frontends.theano.library import Apply, Op, is_a
from ape.frontends.theano.walking import with_inner_ops
from ape.graph.protocols import Data, GpuForm
from apecore.api.arrays import pointer_on

REGISTERED: dict[Any, Callable[..., Any]] = {}


def register_gpu_form(op: Op | type, function: Callable[..., Any]) -> None:
    """Run an op, or every op of a class, on a GPU by calling `function`, in place of ape's form.

    It takes the node's arguments, with arrays as `apecore.DeviceArray`s, and must leave them as
    they are. It launches on `apecore.current_stream()` or the default stream, and returns any
    library's GPU array, or a tuple of them. It is sent to workers, so it must pickle.
    """
    if not (is_a(op, "Op") or (isinstance(op, type) and hasattr(op, "make_node"))):
        raise WrongTypeError(f"register_gpu_form takes an op or a class of ops, not {op!r}")
    if not callable(function):
        raise WrongTypeError(f"a GPU form must be callable, and {function!r} is not")
    REGISTERED[op] = function


def registered_for(op: Op) -> Callable[..., Any] | None:
    return REGISTERED.get(op, REGISTERED.get(type(op))) if REGISTERED else None


def is_involved(op: Op) -> bool:
    """Whether the op has a user's form, or holds an op that has."""
    return bool(REGISTERED) and any(map(registered_for, with_inner_ops([op])))


def custom_form(node: Apply) -> GpuForm | None:
    function = registered_for(node.op)
    if function is None:
        return None
    on_host = frozenset(i for i, arg in enumerate(node.inputs) if not is_array(arg))
    declared = [(output.type.dtype, output.type.ndim) for output in node.outputs]

    def call(*args: Data) -> Sequence[Data]:
        with apecore.current_stream() as stream:
            for position, arg in enumerate(args):
                if position not in on_host:
                    pointer_on(arg, stream)
            returned = function(*args)
            results = returned if isinstance(returned, tuple | list) else [returned]
            arrays = [apecore.as_device_array(result) for result in results]
        if (given := [(array.dtype, array.ndim) for array in arrays]) != declared:
            raise InputError(
                f"the GPU form of {node.op} gave (dtype, ndim) {given}, not {declared}"
            )
        return arrays

    return GpuForm(call, on_host)
