"""Copies of programs and modules, where `copy.deepcopy` alone gives a broken one or none."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.overrides import TorchFunctionMode

from ape.frontends.torch.explaining import quiet


def copy_of_program(program: ExportedProgram, share_tensors: bool) -> ExportedProgram:
    tensors = [*program.state_dict.values(), *program.constants.values()] if share_tensors else []
    with quiet(), _Detaching():
        clone = copy.deepcopy(program, {id(tensor): tensor for tensor in tensors})
    # Copying renames a node that is called `input`, but not in the signature.
    nodes = zip(program.graph.nodes, clone.graph.nodes, strict=True)
    names = {old.name: new.name for old, new in nodes}
    for old, new in zip(_specs(program), _specs(clone), strict=True):
        new.arg.name = names.get(old.arg.name, old.arg.name)
        if old.kind is OutputKind.USER_INPUT_MUTATION:
            new.target = names[old.target]
    return clone


def copy_of_module(module: torch.nn.Module, device: str) -> torch.nn.Module:
    with _Detaching():
        clone = copy.deepcopy(module)
    buffers = [(part, *named) for part in clone.modules() for named in part._buffers.items()]
    clone.to(device)
    moved: dict[int, torch.Tensor | None] = {}
    for part, name, buffer in buffers:  # moving unties buffers
        part._buffers[name] = moved.setdefault(id(buffer), part._buffers[name])
    return clone


def _specs(program: ExportedProgram) -> list[Any]:
    return [*program.graph_signature.input_specs, *program.graph_signature.output_specs]


class _Detaching(TorchFunctionMode):  # type: ignore[misc]
    """Lets `deepcopy` copy a tensor that has a `grad_fn`, such as `weight_norm`'s weight."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))
