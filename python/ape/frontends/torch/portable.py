"""Making a traced op correct on any device, and for any strides.

A trace holds for one device and one set of strides. But a GPU's kernels may lay their results out
in other ways than a CPU's, and a transfer closes a view's gaps.
"""

import torch
from torch._ops import OpOverload
from torch._prims_common import is_non_overlapping_and_dense_or_false

from ape.errors import InputError
from ape.frontends.torch import schemas
from ape.frontends.torch.schemas import Arguments

aten = torch.ops.aten

# Each takes the same arguments, or the first of them, in the same order.
_SUBSTITUTES = {
    # `reshape` is a view if the strides allow it, and else a copy.
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    aten._reshape_alias.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
    # Uninitialised memory can't be compared between machines.
    aten.empty.memory_format: aten.zeros.default,
    aten.empty_like.default: aten.zeros_like.default,
    aten.new_empty.default: aten.new_zeros.default,
    aten.empty_permuted.default: aten.zeros.default,
    aten.empty_strided.default: aten.zeros.default,
    aten.new_empty_strided.default: aten.new_zeros.default,
}
_LAYOUTS = ("stride", "physical_layout")  # no substitute takes these, and no job relies on them
_IDENTITIES = {
    *(aten.alias.default, aten.detach.default, aten.detach_.default),
    *(aten.lift_fresh.default, aten.lift_fresh_copy.default),
}
_DROPOUTS = {"alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"}
_BY_ADDRESS = {"as_strided", "as_strided_copy", "as_strided_scatter"}
_REINTERPRETING = {aten.view.dtype, aten.view_as_complex.default}
_ASYNCHRONOUS = ("non_blocking", "pin_memory")  # a job never moves data between devices


def is_inactive_dropout(node: torch.fx.Node) -> bool:
    op = node.target
    if op is aten.clone.default:  # which is what PyTorch's passes make of one
        return "dropout" in str(node.meta.get("torch_fn"))
    return (
        isinstance(op, OpOverload)
        and schemas.name_of(op).removesuffix("_") in _DROPOUTS
        and not schemas.is_random(op, schemas.bind(op, node.args, node.kwargs))
    )


def is_identity(node: torch.fx.Node) -> bool:
    return node.target in _IDENTITIES or is_inactive_dropout(node)


def scratch_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of an input that a traced model may write to. The graph has no node for it."""
    return aten.lift_fresh_copy.default(tensor)


def is_scratch_copy(node: torch.fx.Node) -> bool:
    return before_idle_casts(node).target is aten.lift_fresh_copy.default


def before_idle_casts(node: torch.fx.Node) -> torch.fx.Node:
    """After `x.to(x.dtype)`, a trace knows `x` by that call's node. This is the one it had."""
    while isinstance(op := node.target, OpOverload) and op.overloadpacket is aten.to:
        if node.meta["val"].dtype != node.args[0].meta["val"].dtype:
            break
        node = node.args[0]
    return node


def portable(op: OpOverload, arguments: Arguments) -> tuple[OpOverload, Arguments]:
    if op.namespace != "aten":
        return op, arguments
    if substitute := _SUBSTITUTES.get(op):
        args, kwargs = schemas.unbind(op, {k: v for k, v in arguments.items() if k not in _LAYOUTS})
        op, arguments = substitute, schemas.bind(substitute, args, kwargs)
    cudnn = torch.backends.cudnn.enabled  # export turns it off while it traces
    settings = {"device": torch.device("cpu"), "cudnn_enabled": cudnn, "cudnn_enable": cudnn}
    given = arguments | settings | {flag: False for flag in _ASYNCHRONOUS if flag in arguments}
    return op, {name: given[name] for name in schemas.parameters_of(op) if name in given}


def eager_batch_norm(arguments: Arguments) -> tuple[OpOverload, Arguments]:
    """The call to make for `_native_batch_norm_legit_no_training`, which never uses cuDNN."""
    return portable(aten.batch_norm.default, arguments | {"training": False})


def strides_needed(node: torch.fx.Node) -> tuple[int, ...] | None:
    """The strides that the first argument must have, if that matters."""
    op = node.target
    by_address = isinstance(op, OpOverload) and schemas.name_of(op).rstrip("_") in _BY_ADDRESS
    if not by_address and op not in _REINTERPRETING and not _is_linear_on_single_rows(node):
        return None
    traced = node.args[0].meta["val"]
    if not all(type(length) is int for length in traced.shape):
        raise InputError(f"{op} needs a tensor of a fixed shape")
    if not by_address:
        return tuple(torch.empty(traced.shape, device="meta").stride())
    if traced.storage_offset() or not is_non_overlapping_and_dense_or_false(traced):
        raise InputError(f"{op} may read outside this slice; call `.clone()` on the slice first")
    return tuple(traced.stride())


def _is_linear_on_single_rows(node: torch.fx.Node) -> bool:
    """As in `head(hidden[:, -1:])`, which PyTorch makes one product if the weight requires a
    gradient. A job's doesn't, so unless the rows are gathered, each would read all of it again."""
    if node.target is not aten.linear.default:
        return False
    rows, weight = (arg.meta["val"] for arg in node.args[:2])
    is_fixed = all(type(length) is int for length in rows.shape)
    if not (is_fixed and rows.ndim > 2 and rows.shape[-2] == 1 and weight.requires_grad):
        return False
    # Without a bias, even the stride of the axis of length 1 counts, as after a `transpose`.
    has_bias = len(node.all_input_nodes) > 2
    is_transposed = rows.shape[:-1].numel() > 1 and rows.stride(-2) != rows.stride(-3)
    return not rows.is_contiguous() or (is_transposed and not has_bias)


def strides_for_random_op(node: torch.fx.Node) -> tuple[int, ...] | None:
    """The strides that a random op's first argument must have, if that matters.

    Random numbers fill memory in order, and a transfer may reorder a view that has gaps or repeats.
    """
    first = node.args[0] if node.args else None
    traced = first.meta.get("val") if isinstance(first, torch.fx.Node) else None
    if not isinstance(traced, torch.Tensor) or "attention" in str(node.target):
        return None
    fixed = all(type(n) is int for n in (*traced.shape, *traced.stride()))
    if not fixed or is_non_overlapping_and_dense_or_false(traced):
        return None
    like = torch.empty_strided(traced.shape, traced.stride(), device="meta")
    return tuple(torch.empty_like(like).stride())
