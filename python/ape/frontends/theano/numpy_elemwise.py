"""Elementwise nodes through ufuncs. PyTensor's own Python code for them is 3,000 times slower."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from ape.frontends.theano.library import Apply, family
from ape.frontends.theano.scalar_graphs import (
    ScalarGraph,
    ScalarNode,
    broadcaster,
    flatten_body,
    flatten_elemwise,
    scalar_name,
)
from ape.graph.protocols import Call, Data


def _log1mexp(x: Data) -> Data:
    return np.where(x < np.log(0.5), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _round_half_away(x: Data) -> Data:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


# Ops that name no NumPy or SciPy function themselves.
_FUNCTIONS: dict[str | None, Callable[..., Data]] = {
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "Second": lambda _, y: y,
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Complex": lambda real, imag: real + 1j * imag,
    "Log1mexp": _log1mexp,
    "MulWithoutZeros": lambda x, y: np.where(x == 0, y, np.where(y == 0, x, x * y)),
    "Reciprocal": np.reciprocal,
    "RoundHalfAwayFromZero": _round_half_away,
    "RoundHalfToEven": np.round,
    "Sigmoid": scipy.special.expit,
    "Softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "TriGamma": lambda x: scipy.special.polygamma(1, x),
}
_MAY_RETURN_AN_ARGUMENT = {"Cast", "Identity", "Second", "Real", "Imag", "RoundHalfToEven"}
_KEEP_ARGUMENT_TYPES = {"Cast", "Second", "Switch", "PolyGamma", "ScalarLoop", None}


class _Instruction(NamedTuple):
    function: Callable[..., Data]
    args: tuple[int, ...]
    results: tuple[tuple[int, np.dtype], ...]
    last_uses: tuple[int, ...]
    spare: int | None  # an argument whose memory can take the result


def prepare(node: Apply) -> Call:
    graph = flatten_elemwise(node)
    shape_of = broadcaster(node.inputs, node.outputs[0].type.ndim)
    evaluate = _evaluator(graph)
    # Each output must be an array of its own, with the full shape.
    own = _temporaries(graph)
    fresh = [register in own and graph.outputs.count(register) == 1 for register in graph.outputs]

    def call(*args: Data) -> Sequence[Data]:
        shape = shape_of(*args)
        with np.errstate(all="ignore"):
            results = evaluate(shape, args)
        return [
            np.asarray(result)
            if is_fresh and result.shape == shape
            else np.broadcast_to(result, shape).copy()
            for result, is_fresh in zip(results, fresh, strict=True)
        ]

    return call


def _evaluator(graph: ScalarGraph) -> Callable[[tuple[int, ...], Sequence[Data]], list[Data]]:
    instructions = _instructions(graph)
    blank = [graph.constants.get(register) for register in range(len(graph.dtypes))]

    def evaluate(shape: tuple[int, ...], args: Sequence[Data]) -> list[Data]:
        registers: list[Data] = [*args, *blank[len(args) :]]
        for function, reads, writes, last_uses, spare in instructions:
            operands = [registers[register] for register in reads]
            if spare is not None and shape and registers[spare].shape == shape:
                results = function(*operands, out=registers[spare])
            else:
                results = function(*operands)
            if len(writes) == 1:
                registers[writes[0][0]] = results.astype(writes[0][1], copy=False)
            else:
                for (register, dtype), result in zip(writes, results, strict=True):
                    registers[register] = result.astype(dtype, copy=False)
            for register in last_uses:
                registers[register] = None
        return [registers[register] for register in graph.outputs]

    return evaluate


def _temporaries(graph: ScalarGraph) -> set[int]:
    """The registers whose memory no other register shares."""
    own = {register for scalar in graph.nodes for register in scalar.results}
    for scalar in graph.nodes:
        name = scalar_name(scalar.op)
        lone_operand = len(scalar.args) == 1 and name in ("Add", "Mul")
        if name in _MAY_RETURN_AN_ARGUMENT or lone_operand:
            own -= {*scalar.args, *scalar.results}
    return own


def _instructions(graph: ScalarGraph) -> list[_Instruction]:
    last_reader = {arg: index for index, scalar in enumerate(graph.nodes) for arg in scalar.args}
    own = _temporaries(graph)
    instructions = []
    for index, scalar in enumerate(graph.nodes):
        dtypes = [graph.dtypes[arg] for arg in scalar.args]
        dtype = graph.dtypes[scalar.results[0]]
        function = _function(scalar, dtypes, [graph.dtypes[each] for each in scalar.results])
        dying = tuple({arg for arg in scalar.args if last_reader[arg] == index} - {*graph.outputs})
        in_place = set(dtypes) == {dtype} and _keeps_dtype(function, dtype)
        spare = next((arg for arg in dying if arg in own), None) if in_place else None
        results = tuple((each, np.dtype(graph.dtypes[each])) for each in scalar.results)
        instructions.append(_Instruction(function, scalar.args, results, dying, spare))
    return instructions


def _keeps_dtype(function: Callable[..., Data], dtype: str) -> bool:
    """Whether it is a ufunc with a loop from `dtype` to `dtype`. A boolean's square is an int8."""
    if not isinstance(function, np.ufunc):
        return False
    code = np.dtype(dtype).char
    return f"{code * function.nin}->{code}" in function.types


def _function(scalar: ScalarNode, dtypes: list[str], results: list[str]) -> Callable[..., Data]:
    name = scalar_name(scalar.op)
    if family(scalar.op) == "ScalarLoop":
        return _loop(scalar.op)
    function = _FUNCTIONS.get(name) or named_function(scalar.op)
    if function is None:
        return np.vectorize(scalar.op.impl, otypes=results)
    if isinstance(function, np.ufunc) and function.nin != len(dtypes):
        function = _variadic(function)
    # NumPy's exp(int8) is float16, and its bool + bool + int8 adds the first two as booleans.
    narrower = [np.dtype(dtype).kind in "biu" and dtype != results[0] for dtype in dtypes]
    if any(narrower) and results[0] != "bool" and name not in _KEEP_ARGUMENT_TYPES:
        return _casting(function, results[0])
    return function


def named_function(op: Any) -> Callable[..., Data] | None:
    """The NumPy or SciPy function that a scalar op names as its equal."""
    if not getattr(op, "nfunc_spec", None):
        return None
    module, _, name = op.nfunc_spec[0].rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), name, None)


def _variadic(ufunc: np.ufunc) -> Callable[..., Data]:
    return lambda *operands: functools.reduce(ufunc, operands)


def _casting(function: Callable[..., Data], dtype: str) -> Callable[..., Data]:
    return lambda *operands: function(*(x.astype(dtype, copy=False) for x in operands))


def _loop(op: Any) -> Callable[..., Data]:
    """Run a ScalarLoop on all elements at once. A finished element keeps its state."""
    body = _evaluator(flatten_body(op))
    carried = len(op.outputs) - op.is_while

    def loop(limit: Data, *operands: Data) -> Data:
        state = [np.array(x) for x in operands[:carried]]
        done = np.zeros(np.broadcast(limit, *operands[:1]).shape, bool)
        count = 0
        while (active := ~done & (count < limit)).any():
            results = body((), [*state, *operands[carried:]])
            state = [np.where(active, new, old) for new, old in zip(results, state, strict=False)]
            if op.is_while:
                done = np.where(active, results[-1], done).astype(bool)
            count += 1
        outputs = [*state, done] if op.is_while else state
        return outputs if len(outputs) > 1 else outputs[0]

    return loop
