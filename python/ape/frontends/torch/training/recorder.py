"""Recording the ops that PyTorch runs below autograd, on fake tensors, into a `Trace`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from ape.errors import InputError
from ape.frontends.torch import known_values, schemas
from ape.frontends.torch.calls import substituted
from ape.frontends.torch.training import normalisation
from ape.frontends.torch.training.trace import Geometry, Trace

aten = torch.ops.aten

_NO_NODE = {aten.detach.default, aten.detach_.default, aten.alias.default}
_LAYER_NORMS = {
    aten.native_layer_norm.default: normalisation.layer_norm,
    aten.native_layer_norm_backward.default: normalisation.layer_norm_backward,
}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Enter this within a `FakeTensorMode`."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def __torch_dispatch__(
        self,
        op: OpOverload,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if op is aten._local_scalar_dense.default:
            return self._known_value(args[0])
        if op in _NO_NODE or op.namespace == "prim":
            return op(*args, **kwargs)
        arguments = schemas.bind(op, args, kwargs)
        if arguments.get("generator") is not None:
            raise InputError(f"{op} is given a `generator`, and a graph has only the default one")
        if op is aten.native_batch_norm.default and arguments["training"]:
            return self._batch_norm(op, arguments)
        if op is aten.native_batch_norm_backward.default and arguments["train"]:
            return self._batch_norm_backward(op, arguments)
        if written := schemas.overwritten_parameters(op, arguments):
            return self._write(op, arguments, written)
        result = op(*args, **kwargs)
        if op in _LAYER_NORMS and args[0].itemsize < 4:
            self._bind(result, self._trace.add(_LAYER_NORMS[op], args, kwargs, result))
        elif not op._schema.returns or _tensors_in(result):
            self._bind(result, self._trace.add(op, args, kwargs, result))
        return result

    def call(self, function: Callable[..., Sequence[Tensor]], *args: Any) -> list[Tensor]:
        """Record one of ape's own ops, which must give its results' layouts on the meta device."""
        layouts = substituted(args, Tensor, lambda tensor: Geometry.of(tensor).on_meta())
        with _disable_current_modes():
            likes = function(*layouts)
        nodes = self._trace.add(function, args, {}, likes)
        self.__exit__(None, None, None)
        try:
            results = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in likes]
        finally:
            self.__enter__()
        self._bind(results, nodes)
        return results

    def _bind(self, result: Any, nodes: Any) -> None:
        pairs = zip(result, nodes, strict=True) if isinstance(nodes, list) else [(result, nodes)]
        for tensor, node in pairs:
            if isinstance(tensor, Tensor):
                self._trace.bind(tensor, node)

    def _write(self, op: OpOverload, arguments: schemas.Arguments, written: Sequence[str]) -> Any:
        """Record the out-of-place form of an op that overwrites a tensor, or a list of them."""
        is_usual = written in (schemas.parameters_of(op)[:1], ["out"])
        if not is_usual or (twin := _out_of_place(op)) is None:
            raise InputError(f"{op} overwrites its `{written[0]}`, and has no form that doesn't")
        trace, target = self._trace, arguments[written[0]]
        required = {each.name for each in twin._schema.arguments if not each.has_default_value()}
        given = schemas.with_defaults(op, arguments)  # `bernoulli_` has one that its twin lacks
        names = (required | arguments.keys()) - {"out"}
        args, kwargs = schemas.unbind(twin, {k: v for k, v in given.items() if k in names})
        new = twin(*args, **kwargs)
        if written == ["out"] and new.shape != target.shape:
            raise InputError(f"{op} resizes its `out`: use its result instead")
        original = partial(op, *args, **kwargs, **{k: target for k in written if k == "out"})
        nodes = trace.add(twin, args, kwargs, new if twin.is_view else target)
        if twin.is_view:  # as `unsqueeze_` is
            result = original()
            trace.bind(target, nodes)
            return result
        if isinstance(target, Tensor):
            nodes, old = [nodes], [trace.node_of(target)]
            if new.dtype is not target.dtype:  # as for `half.add_(single)`
                nodes[0].meta["val"] = Geometry.of(new).on_meta()
                nodes = [trace.add(aten._to_copy.default, nodes, {"dtype": target.dtype}, target)]
        else:
            old = list(map(trace.node_of, target))
        for tensor, node, before in zip(_tensors_in(target), nodes, old, strict=True):
            trace.write(tensor, node, before)
        return original()

    def _batch_norm(self, op: OpOverload, given: schemas.Arguments) -> Any:
        running = _tensors_in([given["running_mean"], given["running_var"]])
        old, result = list(map(self._trace.node_of, running)), op(*given.values())
        args = (*(given[name] for name in ("input", "weight", "bias")), running)
        args += given["momentum"], given["eps"]
        nodes = self._trace.add(normalisation.batch_norm, args, {}, [*result, *running])
        self._bind(result, nodes[:3])
        for tensor, node, before in zip(running, nodes[3:], old, strict=True):
            self._trace.write(tensor, node, before)
        return result

    def _batch_norm_backward(self, op: OpOverload, given: schemas.Arguments) -> Any:
        wanted, statistics = given["output_mask"], [given["save_mean"], given["save_invstd"]]
        result = tuple(normalisation.only(wanted, op(*given.values())))
        args = given["grad_out"], given["input"], given["weight"], statistics, given["eps"], wanted
        self._bind(result, self._trace.add(normalisation.batch_norm_backward, args, {}, result))
        return result

    def _known_value(self, tensor: Tensor) -> Any:
        if getattr(tensor, "constant", tensor) is not None:
            return aten._local_scalar_dense.default(tensor)
        if _is_never_true(self._trace.node_of(tensor)):
            return False
        if (known := known_values.value_of(tensor)) is None:
            raise InputError(
                "Python can't read a tensor's contents in a training step: use `torch.where`, or "
                "give a distribution `validate_args=False`"
            )
        with _disable_current_modes():
            return known.item()


def _is_never_true(node: fx.Node) -> bool:
    """As `torch.rand([]) < layerdrop` is, in the many models that could drop layers and don't."""
    if node.target is not aten.lt.Scalar:
        return False
    return bool(node.args[0].target is aten.rand.default and node.args[1] <= 0)


def _tensors_in(thing: Any) -> list[Tensor]:
    found: list[Tensor] = []
    substituted(thing, Tensor, found.append)
    return found


@cache
def _out_of_place(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor` or `add.out`, and `bernoulli.p` for `bernoulli_.float`."""

    def parameters(each: OpOverload) -> list[tuple[str, str]]:
        return [(p.name, str(p.type)) for p in each._schema.arguments if not p.is_out]

    name = schemas.name_of(op).removesuffix("_")
    packets = (getattr(aten, each, None) for each in (name, f"{name}_functional"))
    overloads = (getattr(p, overload) for p in filter(None, packets) for overload in p.overloads())
    alike = (each for each in overloads if parameters(each) == parameters(op))
    return next((each for each in alike if not each._schema.is_mutable), None)
