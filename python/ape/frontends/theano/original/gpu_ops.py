"""GPU memory as a PyTensor type, and GPU jobs and transfers as PyTensor ops."""

import contextlib
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.type import Type
from pytensor.tensor import TensorType, as_tensor_variable

import apecore
from ape.errors import InputError, WrongTypeError
from ape.frontends.theano.jobs import TheanoJob
from ape.frontends.theano.samples import declared_shape
from ape.graph.protocols import Call, Data

# Numba's linker can't hold device arrays, and shape inference would give them to CPU ops.
gpu_mode = Mode("vm", "fast_run").excluding("ShapeOpt")


def togpu_data(array: Any) -> apecore.DeviceArray:
    """A copy on the current GPU."""
    return apecore.to_device(array)


def tocpu_data(array: Any) -> np.ndarray:
    """A NumPy copy of an array that is on a GPU."""
    return apecore.as_device_array(array).copy_to_host()


class GpuVariable(Variable):  # type: ignore[misc]
    @property
    def dtype(self) -> str:
        return self.type.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.type.shape)


class GpuType(Type):  # type: ignore[misc]
    """An array on GPU number `device`, or for None, on whichever is current."""

    __props__ = ("dtype", "shape", "device")
    variable_type = GpuVariable

    def __init__(self, dtype: str, shape: tuple[int | None, ...], device: int | None) -> None:
        self.dtype, self.shape, self.device = dtype, shape, device
        self.ndim = len(shape)
        self.broadcastable = tuple(length == 1 for length in shape)

    @classmethod
    def like(cls, variable: Variable, device: int | None) -> "GpuType":
        return cls(variable.type.dtype, declared_shape(variable), device)

    def filter(self, data: Any, strict: bool = False, allow_downcast: bool | None = None) -> Data:
        try:
            array = apecore.as_device_array(data)
        except TypeError:
            kind = type(data).__name__
            raise WrongTypeError(f"expected a device array, not a {kind}; use togpu_data") from None
        lengths = zip(self.shape, array.shape, strict=False)
        fits = array.ndim == self.ndim and all(fixed in (None, n) for fixed, n in lengths)
        if array.dtype != self.dtype or not fits:
            raise WrongTypeError(f"expected {self}, not {array}")
        return array

    @staticmethod
    def may_share_memory(a: Any, b: Any) -> bool:
        return getattr(a, "_memory", a) is getattr(b, "_memory", b)

    def __repr__(self) -> str:
        lengths = ", ".join("?" if length is None else str(length) for length in self.shape)
        return f"Gpu{'' if self.device is None else self.device}({self.dtype}, shape=({lengths}))"


class _GpuOp(Op):  # type: ignore[misc]
    def do_constant_folding(self, *_: object) -> bool:
        return False  # compiling a graph mustn't need a GPU


class GpuFromHost(_GpuOp):
    """Copies an array to a GPU. A constant is copied once, and stays there."""

    __props__ = ("device",)

    def __init__(self, device: int | None = None) -> None:
        self.device = device

    def make_node(self, x: Any) -> Apply:
        if isinstance(getattr(x, "type", None), GpuType):
            raise WrongTypeError(f"{x} is on a GPU already")
        x = as_tensor_variable(x)
        return Apply(self, [x], [GpuType.like(x, self.device)()])

    def perform(self, node: Apply, args: list[Data], cells: list[list[Data]]) -> None:
        with _on(self.device):
            if not isinstance(node.inputs[0], Constant):
                cells[0][0] = togpu_data(args[0])
                return
            if not hasattr(node.tag, "on_gpu"):
                node.tag.on_gpu = togpu_data(args[0])
            cells[0][0] = node.tag.on_gpu

    def __str__(self) -> str:
        return "GpuFromHost" if self.device is None else f"GpuFromHost{{{self.device}}}"


class HostFromGpu(_GpuOp):
    """Copies an array from a GPU."""

    __props__ = ()

    def make_node(self, x: Any) -> Apply:
        if not isinstance(getattr(x, "type", None), GpuType):
            raise WrongTypeError(f"HostFromGpu takes a GPU variable, and {x} is not one")
        return Apply(self, [x], [TensorType(x.type.dtype, x.type.shape)()])

    def perform(self, node: Apply, args: list[Data], cells: list[list[Data]]) -> None:
        cells[0][0] = tocpu_data(args[0])


class GpuOp(_GpuOp):
    """A job's GPU form: the very call that a profile times."""

    __props__ = ("signature", "user_op", "output_types", "device")

    def __init__(self, job: TheanoJob, device: int | None) -> None:
        self.job, self.signature, self.device = job, job.signature, device
        self.user_op = job.user_op
        form = job.gpu_form()
        self.host_args, self.host_outputs = form.host_args, form.host_outputs
        self.view_map = {output: [arg] for output, arg in job.aliases.items()}
        self.output_types = tuple(
            output.type if position in form.host_outputs else GpuType.like(output, device)
            for position, output in enumerate(job.node.outputs)
        )

    def make_node(self, *args: Variable) -> Apply:
        expected = self.job.node.inputs
        if len(args) != len(expected):
            raise InputError(f"{self} takes {len(expected)} arguments, not {len(args)}")
        for position, (arg, model) in enumerate(zip(args, expected, strict=True)):
            if position in self.host_args:
                continue
            kind, wanted = getattr(arg, "type", None), GpuType.like(model, self.device)
            if not isinstance(kind, GpuType) or (kind.dtype, kind.ndim) != (
                wanted.dtype,
                wanted.ndim,
            ):
                raise WrongTypeError(f"argument {position} of {self} must be {wanted}, not {kind}")
        return Apply(self, args, [kind() for kind in self.output_types])

    def perform(self, node: Apply, args: list[Data], cells: list[list[Data]]) -> None:
        with _on(self.device):
            for cell, result in zip(cells, self._call(*args), strict=True):
                cell[0] = result

    @cached_property
    def _call(self) -> Call:
        return self.job.gpu_form().call

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_call"}

    def __str__(self) -> str:
        return f"Gpu{self.job.description}"


def _on(device: int | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if device is None else apecore.use_device(device)
