"""A PyTorch op behind the `Job` protocol."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

import torch

from ape.errors import NoGpuFormError
from ape.frontends.torch import calls, work
from ape.frontends.torch.calls import OpName
from ape.frontends.torch.gpu import NO_CUDA
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.recurrent import RnnWeights
from ape.graph.protocols import Call, Data, GpuForm, Runner, Work

# Integers and masks steer any op that isn't elementwise. These are steered by floats too.
_STEERED_BY_ALL = {
    *("argsort", "kthvalue", "median", "mode", "nonzero", "searchsorted", "sort", "topk"),
    *("linalg_eig", "linalg_eigh", "linalg_eigvalsh", "linalg_svd", "linalg_svdvals"),
    *("nms", "unique2", "unique_consecutive", "unique_dim"),
}
_SETTING_FLAGS = {"neg_view", "efficientzerotensor"}  # as any op with a complex result may


@dataclass(frozen=True, eq=False, repr=False)
class TorchJob:
    """`args` and `kwargs` are the op's, with a `Placeholder` for each of the job's arguments."""

    op: OpName | Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    _: KW_ONLY
    arg_dtypes: tuple[torch.dtype | None, ...]  # None for what is not a tensor
    output_dtypes: tuple[torch.dtype | None, ...]
    several: bool  # the op returns a sequence
    random: bool  # the last argument and the last output are the generator's state
    strides: tuple[int, ...] | None  # that the first argument must have
    aliases: Mapping[int, int]
    module: str
    mode: MathMode
    rnn_weights: RnnWeights | None = None  # those that a GPU keeps in cuDNN's layout

    @property
    def label(self) -> str:
        return (self.op.name if isinstance(self.op, OpName) else self.op.__name__).strip("_")

    @property
    def description(self) -> str:
        return repr(self.op) if isinstance(self.op, OpName) else self.label

    @property
    def signature(self) -> str:
        facts = (self.description, self.args, self.kwargs, self.strides, self.mode)
        return hashlib.blake2b(repr(facts).encode(), digest_size=12).hexdigest()

    def value_dependent_args(self) -> Sequence[int]:
        oblivious = self.aliases or (
            isinstance(self.op, OpName) and torch.Tag.pointwise in self.op.find().tags
        )

        def steers(dtype: torch.dtype | None) -> bool:
            if dtype is None or self.label in _STEERED_BY_ALL:
                return True
            return not (oblivious or dtype.is_floating_point or dtype.is_complex)

        dtypes = self.arg_dtypes[:-1] if self.random else self.arg_dtypes
        return [position for position, dtype in enumerate(dtypes) if steers(dtype)]

    def work(self, args: Sequence[Data], outputs: Sequence[Data]) -> Work | None:
        if not isinstance(self.op, OpName):
            return None
        return work.work_of(self.op.find(), args, outputs, self.mode)

    def cpu_call(self, runner: Runner) -> Call:
        call = self._call_on("cpu")
        return calls.drawing(call) if self.random else call

    def gpu_form(self) -> GpuForm:
        if self.random:
            raise NoGpuFormError(
                "it draws random numbers, and a GPU would draw others. "
                "If this is dropout, call `model.eval()`"
            )
        if not any((*self.arg_dtypes, *self.output_dtypes)):
            raise NoGpuFormError("it works on Python's numbers")
        # A host with a build for CPUs can still plan for the GPUs of others.
        call = self._call_on("cuda") if torch.backends.cuda.is_built() else _refuse
        if self.rnn_weights:
            call = self.rnn_weights.flattening(call)
        return GpuForm(call, _not_tensors(self.arg_dtypes), _not_tensors(self.output_dtypes))

    def _call_on(self, device: str) -> Call:
        op = self.op.find() if isinstance(self.op, OpName) else self.op
        template = (self.args, self.kwargs)
        args, kwargs = calls.substituted(template, torch.device, lambda _: torch.device(device))
        call = calls.bound(op, args, kwargs, self.several)
        if self.strides:
            call = calls.restriding(call, self.strides)
        is_complex = any(dtype and dtype.is_complex for dtype in self.output_dtypes)
        return calls.resolving(call) if is_complex or self.label in _SETTING_FLAGS else call

    def __repr__(self) -> str:
        return self.description


def _not_tensors(dtypes: Sequence[torch.dtype | None]) -> frozenset[int]:
    return frozenset(position for position, dtype in enumerate(dtypes) if dtype is None)


def _refuse(*_: Data) -> NoReturn:
    raise NoGpuFormError(NO_CUDA)
