"""The data for a graph's inputs: the user's values, or seeded ones of the user's shapes."""

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ape.errors import InputError, summarise
from ape.frontends.memory import check_inputs_fit
from ape.frontends.theano.library import Variable, is_a
from ape.graph.protocols import Data

Shape = tuple[int, ...]
ByInput = Mapping[Variable | str, Any]


def sample_inputs(
    labels: Mapping[Variable, str], input_shapes: ByInput | None, input_values: ByInput | None
) -> tuple[dict[Variable, Data], frozenset[Variable]]:
    """Data for each input in `labels`, and the inputs whose data had to be seeded."""
    given_shapes = by_variable(input_shapes, list(labels), "input_shapes")
    given_values = by_variable(input_values, list(labels), "input_values")
    shapes = {v: as_shape(shape, labels[v]) for v, shape in given_shapes.items()}
    values = {v: _as_value(value, v, labels[v]) for v, value in given_values.items()}
    for variable, label in labels.items():
        if variable not in values:
            shape = shapes[variable] if variable in shapes else _static_shape(variable, label)
            shapes[variable] = _checked(shape, variable, label)
            continue
        shape = tuple(getattr(values[variable], "shape", ()))
        if shapes.setdefault(variable, shape) != shape:
            raise InputError(
                f"input {label} has shape {shapes[variable]} in `input_shapes`, "
                f"but its value has shape {shape}"
            )
    check_inputs_fit({labels[v]: _nbytes(v, shape) for v, shape in shapes.items()})
    seeded = [variable for variable in labels if variable not in values]
    shortest = min((n for shape in shapes.values() for n in shape if n > 1), default=2)
    for seed, variable in enumerate(seeded):
        values[variable] = _seeded(seed, shapes[variable], np.dtype(variable.dtype), shortest)
    return {variable: values[variable] for variable in labels}, frozenset(seeded)


def find_inputs(
    keys: Iterable[Variable | str], inputs: Sequence[Variable], argument: str
) -> Iterator[Variable]:
    """The input that each key stands for. A key is a variable or a name."""
    matches: dict[Variable | str | None, list[Variable]] = {v: [v] for v in inputs}
    for variable in inputs:
        matches.setdefault(variable.name, []).append(variable)
    for key in keys:
        found = matches.get(key, []) if isinstance(key, str) or is_a(key, "Variable") else []
        if len(found) > 1:
            raise InputError(f"several inputs are named {key!r}; give `{argument}` the variables")
        if not found:
            known = ", ".join(map(str, inputs)) or "none"
            raise InputError(f"`{argument}` has {key}, which is not an input (the inputs: {known})")
        yield found[0]


def by_variable(
    mapping: ByInput | None, inputs: Sequence[Variable], argument: str
) -> dict[Variable, Any]:
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise InputError(f"`{argument}` must be a dict keyed by variable or by name")
    found: dict[Variable, Any] = {}
    for variable, item in zip(
        find_inputs(mapping, inputs, argument), mapping.values(), strict=True
    ):
        if variable in found:
            raise InputError(f"`{argument}` has {variable} twice: by variable and by name")
        found[variable] = item
    return found


def as_shape(shape: Any, label: str) -> Shape:
    try:
        lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        lengths = (-1,)
    if any(length < 0 for length in lengths):
        raise InputError(f"the shape of {label} must be whole numbers, 0 or more, not {shape!r}")
    return lengths


def _as_value(value: Any, variable: Variable, label: str) -> Data:
    try:
        if is_a(variable.type, "TensorType") and not is_a(variable.type, "SparseTensorType"):
            array = np.asarray(value)
            _checked(array.shape, variable, label)
            with np.errstate(over="raise"):
                value = array.astype(variable.dtype, copy=False)
            rounds = array.dtype.kind in "biuf" and value.dtype.kind in "fc"
            if value is not array and not rounds and not np.array_equal(value, array):
                raise ValueError(f"{array.dtype} values would change")
        return variable.type.filter(value)
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"the value of {label} doesn't fit its type, {variable.type} ({summarise(error)})"
        ) from None


def declared_shape(variable: Variable) -> tuple[int | None, ...]:
    fallback = (1 if fixed else None for fixed in getattr(variable.type, "broadcastable", ()))
    return tuple(getattr(variable.type, "shape", fallback))


def _static_shape(variable: Variable, label: str) -> Shape:
    declared = declared_shape(variable)
    if None in declared:
        raise InputError(f"input {label} has no shape: add it to `input_shapes` or `input_values`")
    return tuple(length or 0 for length in declared)


def _checked(shape: Shape, variable: Variable, label: str) -> Shape:
    kind = variable.type
    if is_a(kind, "SparseTensorType") or not (is_a(kind, "TensorType") or is_a(kind, "ScalarType")):
        raise InputError(f"ape can't make up a {kind} for input {label}: give `input_values`")
    declared = declared_shape(variable)
    if len(shape) != len(declared):
        raise InputError(f"input {label} has {len(declared)} dimensions, but got shape {shape}")
    if any(fixed not in (None, length) for fixed, length in zip(declared, shape, strict=True)):
        raise InputError(f"input {label} is declared with shape {declared}, but got shape {shape}")
    return shape


def _nbytes(variable: Variable, shape: Shape) -> int:
    if not is_a(variable.type, "TensorType") or is_a(variable.type, "SparseTensorType"):
        return 0
    return math.prod(shape) * int(np.dtype(variable.dtype).itemsize)


def _seeded(seed: int, shape: Shape, dtype: np.dtype, shortest: int) -> np.ndarray:
    """Random data. Floats are valid for logs, roots and probabilities, and integers as indices."""
    generator = np.random.default_rng(seed)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype.kind in "iu":
        lowest = 0 if shape else 1  # a scalar may be a count or a divisor
        return np.asarray(
            generator.integers(lowest, min(shortest, np.iinfo(dtype).max), shape, dtype)
        )
    return np.asarray(generator.uniform(0.1, 0.9, shape), dtype)
