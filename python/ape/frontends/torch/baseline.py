"""The model as PyTorch runs it."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from ape.frontends.torch.calling import TorchCalling
from ape.frontends.torch.calls import with_random_state
from ape.frontends.torch.copying import copy_of_module, copy_of_program
from ape.frontends.torch.exporting import Export
from ape.frontends.torch.tensors import dtype_name, strided_copy
from ape.graph.graph import Baseline
from ape.graph.protocols import Data
from ape.graph.state import StatefulCall, may_hold_positions


def baseline_of(
    export: Export,
    calling: TorchCalling,
    overwrites_inputs: bool,
    random_state: torch.Tensor | None,
    written: Sequence[str],
) -> Baseline:
    """The eager model, on a GPU if there is one. A graph with a `random_state` stays on the CPU.

    `written` has the paths of the buffers that a call changes.
    """
    on_gpu = torch.cuda.is_available() and random_state is None
    device, where = ("cuda", "GPU") if on_gpu else ("cpu", "CPU")
    prepare_on = partial(_prepare, export, calling, overwrites_inputs, random_state, written)
    imported = _state_of(export)

    def reference() -> Sequence[Data] | None:
        if _state_of(export) != imported:
            return None
        try:
            return prepare_on("cpu")()
        except Exception:  # the model can't be copied, or it runs only on a GPU
            return None

    return Baseline(f"eager PyTorch on the {where}", partial(prepare_on, device), reference)


def _state_of(export: Export) -> list[object]:
    """A value that changes if the model is trained, converted or put in another mode."""
    owner = export.program if export.module is None else export.module
    tensors = [*owner.parameters(), *owner.buffers()]
    modes = [] if export.module is None else [part.training for part in export.module.modules()]
    return [*modes, *((t.data_ptr(), t.is_inference() or t._version) for t in tensors)]


def _prepare(
    export: Export,
    calling: TorchCalling,
    overwrites_inputs: bool,
    random_state: torch.Tensor | None,
    written: Sequence[str],
    device: str,
) -> Callable[[], Sequence[Data]]:
    if export.module is None:
        program = copy_of_program(export.program, share_tensors=False)
        model = move_to_device_pass(program, device).module()
    else:
        model = copy_of_module(export.module, device)
    leaves, nesting = pytree.tree_flatten((export.args, export.kwargs))
    movers = [_mover(leaf, device, overwrites_inputs) for leaf in leaves]

    def call() -> Sequence[Data]:
        args, kwargs = nesting.unflatten([move() for move in movers])
        with torch.no_grad():
            outputs = calling.outputs(model(*args, **kwargs))
        return [data.cpu() if isinstance(data, torch.Tensor) else data for data in outputs]

    if export.was_compiled:
        call = torch.compiler.set_stance("force_eager")(call)
    seeded = call if random_state is None else lambda: with_random_state(call)(random_state)[:-1]
    return StatefulCall(seeded, _rewinder(model, written)) if written else seeded


def _rewinder(model: torch.nn.Module, paths: Sequence[str]) -> Callable[[], None]:
    """A function that restores those of the buffers that may hold positions."""
    buffers = ((get, get(model)) for get in map(attrgetter, paths))
    initial = [
        (get, buffer.detach().clone())
        for get, buffer in buffers
        if may_hold_positions(dtype_name(buffer.dtype), buffer.nbytes)
    ]

    def rewind() -> None:
        with torch.inference_mode():  # in which any tensor may be written
            for get, saved in initial:
                get(model).copy_(saved)  # `forward` may have replaced the tensor
        if any(saved.is_cuda for _, saved in initial):
            torch.cuda.synchronize()

    return rewind


def _mover(sample: Data, device: str, copy: bool) -> Callable[[], Data]:
    """A function that brings the sample from the host, with its strides."""
    if not isinstance(sample, torch.Tensor):
        return lambda: sample
    if is_non_overlapping_and_dense_or_false(sample):
        return partial(sample.cpu().to, device, copy=copy)
    on_host = strided_copy(sample, "cpu")
    if copy or device != "cpu":
        return partial(strided_copy, on_host, device)
    return lambda: on_host
