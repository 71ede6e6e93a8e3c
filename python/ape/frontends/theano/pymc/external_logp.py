"""A PyMC model whose log-density and gradient come from an ape function, for any sampler."""

import contextlib
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph import Apply, Op

from ape.errors import ApeError
from ape.frontends.theano.library import Variable
from ape.graph.protocols import Data
from apecore.api.execution import SingularMatrixError

# Numba pickles an op that it can't compile, so ops hold a key in place of the function.
_DENSITIES: dict[str, "_Density"] = {}


@contextlib.contextmanager
def with_external_logp(model: Any, function: Callable[..., Sequence[Data]]) -> Iterator[Any]:
    """A view of the model that differs only in `logp()`. The model itself is not changed."""
    key, variables = uuid.uuid4().hex, model.value_vars
    tensors = [pt.as_tensor(variable, allow_xtensor_conversion=True) for variable in variables]
    external = ExternalLogp(key)(*tensors, return_list=True)[0]

    def logp(self: Any, *args: Any, **kwargs: Any) -> Any:
        return model.logp(*args, **kwargs) if args or kwargs else external

    view: Any = object.__new__(type(type(model).__name__, (type(model),), {"logp": logp}))
    vars(view).update(vars(model))
    density = _DENSITIES[key] = _Density(function)
    try:
        start = model.initial_point(random_seed=0)
        for _ in range(2):  # loading kernels and capturing them don't belong in the sampler's time
            density([start[variable.name] for variable in variables])
        yield view
    except Exception:
        if density.error is None:
            raise
    finally:
        del _DENSITIES[key]
    if density.error:  # samplers wrap an error, or count it as a divergence
        raise density.error


class _Density:
    def __init__(self, function: Callable[..., Sequence[Data]]) -> None:
        self._function = function
        self.error: ApeError | None = None

    def __call__(self, values: Sequence[Data]) -> Sequence[Data]:
        if self.error:
            raise self.error
        try:
            with np.errstate(all="ignore"):
                return self._function(*values)
        except ApeError as error:
            if not _is_numerical(error.__cause__):
                self.error = error
                raise
        gradient = (np.full_like(value, np.nan) for value in values if value.dtype.kind == "f")
        return [-np.inf, *gradient]


def _is_numerical(cause: BaseException | None) -> bool:
    """Whether PyMC's NUTS takes the error for a divergence."""
    singular = isinstance(cause, np.linalg.LinAlgError | SingularMatrixError)
    return singular or (isinstance(cause, ValueError) and "infs or nans" in str(cause).lower())


class ExternalLogp(Op):  # type: ignore[misc]
    """Takes the value variables. Gives the log-density, and its gradient by the continuous ones."""

    __props__ = ("key",)

    def __init__(self, key: str) -> None:
        self.key = key

    def make_node(self, *values: Variable) -> Apply:
        slopes = [value.type() for value in values if _is_continuous(value)]
        return Apply(self, values, [pt.dscalar(), *slopes])

    def perform(self, node: Apply, values: Sequence[Data], cells: list[list[Data]]) -> None:
        results = _DENSITIES[self.key]([np.asarray(value) for value in values])
        for cell, result, output in zip(cells, results, node.outputs, strict=True):
            cell[0] = np.asarray(result, output.type.dtype)

    def infer_shape(self, *context: Any) -> list[Any]:
        node, shapes = context[-2:]
        pairs = zip(node.inputs, shapes, strict=True)
        return [(), *(shape for value, shape in pairs if _is_continuous(value))]

    def pullback(
        self,
        values: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        slopes = iter(outputs[1:])
        return [
            cotangents[0] * next(slopes)
            if _is_continuous(value)
            else grad_undefined(self, i, value)
            for i, value in enumerate(values)
        ]

    if not hasattr(Op, "pullback"):  # PyTensor 2's name
        L_op = pullback


def _is_continuous(value: Variable) -> bool:
    return bool(value.type.dtype.startswith("float"))
