"""What an op's schema says of it, and what the schema leaves out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

Arguments = dict[str, Any]  # by name, in the schema's order

# These may return their first argument, or views of it, and their schemas don't say so.
_UNDECLARED_VIEWS = {
    *("alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors", "cartesian_prod", "meshgrid"),
    *("conj_physical", "einsum", "sum_to_size", "to_dense", "type_as"),
    *("_unsafe_view", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"),
}
_ALWAYS_TRACKING = {
    *("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts", "batch_norm_update_stats"),
}
# An op that may draw random numbers draws none if one of these is false or zero.
_RANDOM_SWITCHES = ("train", "training", "dropout", "dropout_p")


def name_of(op: OpOverload) -> str:
    """`conv2d`, for `aten.conv2d.default`. A custom op keeps its namespace: `my::conv2d`."""
    return str(op._schema.name).removeprefix("aten::")


def op_named(name: str) -> OpOverload:
    """`aten.sum.dim_IntList`, for "sum.dim_IntList"."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def parameters_of(op: OpOverload) -> list[str]:
    return [parameter.name for parameter in op._schema.arguments]


def bind(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return {**dict(zip(parameters_of(op), args, strict=False)), **kwargs}


def with_defaults(op: OpOverload, arguments: Arguments) -> Arguments:
    """PyTorch leaves out an argument that has its default value."""
    return {each.name: each.default_value for each in op._schema.arguments} | arguments


def unbind(op: OpOverload, arguments: Arguments) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As many positional arguments as can be, since PyTorch parses those soonest."""
    args, kwargs = [], dict(arguments)
    for parameter in op._schema.arguments:
        if parameter.kwarg_only or parameter.name not in kwargs:
            break
        args.append(kwargs.pop(parameter.name))
    return tuple(args), kwargs


def viewed_parameter(op: OpOverload) -> str | None:
    """The parameter whose memory the results may share."""
    if any(result.alias_info for result in op._schema.returns):
        return next((each.name for each in op._schema.arguments if each.alias_info), None)
    if hides_a_view(op):
        return next(str(each.name) for each in op._schema.arguments if "Tensor" in str(each.type))
    return None


def hides_a_view(op: OpOverload) -> bool:
    return name_of(op) in _UNDECLARED_VIEWS


def overwritten_parameters(op: OpOverload, arguments: Arguments) -> list[str]:
    tracks = arguments.get("training") or arguments.get("use_input_stats")
    tracks = tracks or name_of(op) in _ALWAYS_TRACKING
    in_place = op.namespace == "aten" and "functional" not in name_of(op)
    if tracks and in_place and arguments.get("running_mean") is not None:
        return ["running_mean", "running_var"]
    return [
        each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write
    ]


def is_random(op: OpOverload, arguments: Arguments) -> bool:
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    settings = with_defaults(op, arguments)
    switches = (*_RANDOM_SWITCHES, "p") if "dropout" in name_of(op) else _RANDOM_SWITCHES
    return all(settings.get(switch) != 0 for switch in switches)
