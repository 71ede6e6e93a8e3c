"""The model as PyTorch runs it."""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from ape.frontends.torch.calling import TorchCalling
from ape.frontends.torch.exporting import Export, copy_of
from ape.graph.frontend import Data
from ape.graph.graph import Baseline


def baseline_of(export: Export, calling: TorchCalling, overwrites_inputs: bool) -> Baseline:
    device, where = ("cuda", "GPU") if torch.cuda.is_available() else ("cpu", "CPU")
    prepare = partial(_prepare, export, calling, device, overwrites_inputs)
    return Baseline(f"eager PyTorch on the {where}", prepare)


def _prepare(
    export: Export, calling: TorchCalling, device: str, overwrites_inputs: bool
) -> Callable[[], Sequence[Data]]:
    if export.module is None:
        model = move_to_device_pass(copy_of(export.program, share_tensors=False), device).module()
    else:
        model = copy.deepcopy(export.module).to(device)
    given = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, (export.args, export.kwargs))
    move = partial(torch.Tensor.to, device=device, copy=overwrites_inputs)

    def call() -> Sequence[Data]:
        args, kwargs = pytree.tree_map_only(torch.Tensor, move, given)
        with torch.no_grad():
            outputs = calling.outputs(model(*args, **kwargs))
        return [data.cpu() if isinstance(data, torch.Tensor) else data for data in outputs]

    return call
