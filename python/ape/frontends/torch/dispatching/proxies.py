"""Tensors that seem to be on the model's GPU, and stand for weights that are kept elsewhere.

PyTorch hands every op that takes one to `Proxy.__torch_dispatch__`. Hooks on modules would miss a
weight that is read outside its own `forward`, which would then get another block's data.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.utils import _pytree as pytree

from ape.errors import InputError
from ape.frontends.torch.dispatching.blocks import Blocks
from ape.frontends.torch.tensors import storage_of

_SET_DATA = Tensor.data.__set__  # as `Module.to` does


class Streamed(NamedTuple):
    blocks: Blocks
    block: int
    next_block: int  # the first that is still needed once this weight has been used


class Proxy(Tensor):  # type: ignore[misc]
    """`target` is on another device, where ops that read it run; or in a streaming buffer."""

    target: Tensor
    path: str
    streamed: Streamed | None

    @classmethod
    def of(cls, target: Tensor, path: str, device: torch.device, streamed: Streamed | None) -> Self:
        with torch.inference_mode(False):  # a view must be the same kind of tensor as its base
            proxy: Self = Tensor._make_wrapper_subclass(
                cls,
                target.shape,
                target.stride(),
                target.storage_offset(),
                dtype=target.dtype,
                device=device,
            )
        proxy.target, proxy.path, proxy.streamed = target, path, streamed
        return proxy

    def __repr__(self) -> str:
        where = "streamed" if self.streamed else f"on {self.target.device}"
        return f"<{self.path}: {self.dtype} {tuple(self.shape)}, {where}>"

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """A linear layer takes a shorter way, since its launch is often all that a call costs."""
        was_caching = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # which would keep a copy of each weight on the GPU
        try:
            with torch._C.DisableTorchFunctionSubclass():
                if function is linear and not kwargs and _is_plain_linear(*args):
                    return _linear(*args)
                if function == _SET_DATA and isinstance(args[0], Proxy) and args[0] is not args[1]:
                    raise _cannot_change("setting `data`", args[0])
                return function(*args, **kwargs or {})
        finally:
            torch.set_autocast_cache_enabled(was_caching)

    @classmethod
    def __torch_dispatch__(
        cls, op: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        leaves, nesting = pytree.tree_flatten((args, kwargs or {}))
        proxies = [leaf for leaf in leaves if isinstance(leaf, Proxy)]
        device = _device_for(op, proxies, args, kwargs or {})
        args, kwargs = pytree.tree_unflatten(list(_real(leaves, proxies, device)), nesting)
        names_device = any(isinstance(leaf, torch.device) for leaf in leaves)
        result = pytree.tree_map_only(
            Tensor, lambda each: _as_seen(each, proxies, names_device), op(*args, **kwargs)
        )
        if not any(isinstance(each, Proxy) for each in pytree.tree_leaves(result)):
            used = [proxy.streamed for proxy in proxies if proxy.streamed]
            for blocks, _, next_block in sorted(used, key=lambda each: each.next_block)[-1:]:
                blocks.prefetch(next_block)
        return result


def _is_plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    """Whether the weight is the layer's only proxy, and no backward pass will need it."""
    if isinstance(x, Proxy) or isinstance(bias, Proxy) or x.device != weight.device:
        return False
    return not (x.requires_grad and torch.is_grad_enabled())


def _linear(x: Tensor, weight: Proxy, bias: Tensor | None = None) -> Tensor:
    device, streamed = weight.target.device, weight.streamed
    if streamed:
        streamed.blocks.fetch(streamed.block)
    with torch.no_grad():
        result = linear(x.to(device), weight.target, None if bias is None else bias.to(device))
    if streamed:
        streamed.blocks.prefetch(streamed.next_block)
    return result.to(x.device)


def _device_for(
    op: Any, proxies: Sequence[Proxy], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> torch.device:
    """Where the op runs: with its largest weight, or else on the model's GPU.

    That is so if it writes in place, or if PyTorch chose it for a GPU, as it does cuDNN's RNN.
    """
    if not op._schema.is_mutable:
        weight = max(proxies, key=lambda proxy: proxy.target.nbytes).target
        return proxies[0].device if weight.is_cpu and not _runs_on_cpus(op) else weight.device
    declared = op._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | dict(kwargs)
    written = [given.get(each.name) for each in declared if each.is_write]
    for proxy in (leaf for leaf in pytree.tree_leaves(written) if isinstance(leaf, Proxy)):
        raise _cannot_change(op, proxy)
    return proxies[0].device


def _cannot_change(cause: object, proxy: Proxy) -> InputError:
    return InputError(
        f"{cause} writes to {proxy.path}, and under `ape.dispatch` only a weight that stays on "
        "the model's GPU can change: pin its module there, or write outside the block"
    )


def _runs_on_cpus(op: Any) -> bool:
    return bool(torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"))


def _real(leaves: Sequence[Any], proxies: Sequence[Proxy], device: torch.device) -> Iterator[Any]:
    """The op's arguments as ordinary tensors, for an op that runs on `device`."""
    streamed = {proxy.streamed[:2] for proxy in proxies if proxy.streamed}
    share_a_buffer = len({(b, b.buffer_of(block)) for b, block in streamed}) < len(streamed)
    for leaf in leaves:
        if isinstance(leaf, Proxy):
            if leaf.streamed:
                leaf.streamed.blocks.fetch(leaf.streamed.block)
            yield leaf.target.to(device, copy=share_a_buffer)
        elif isinstance(leaf, Tensor) and device != proxies[0].device:
            yield leaf.to(device)
        else:
            yield leaf


def _as_seen(result: Tensor, proxies: Sequence[Proxy], names_device: bool) -> Tensor:
    """A view of a weight is a proxy too. Any other result goes to the model's GPU."""
    for proxy in proxies:
        is_view = storage_of(result) == storage_of(proxy.target)
        if is_view and (proxy.streamed or not names_device):
            return Proxy.of(result, proxy.path, proxy.device, proxy.streamed)
    return result if names_device else result.to(proxies[0].device)
