"""Translating the nodes of an FX graph into the nodes of a DAG."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator, OpOverload
from torch.utils import _pytree as pytree

from ape.errors import InputError
from ape.frontends.torch import portable, schemas
from ape.frontends.torch.calls import OpName, Placeholder, substituted
from ape.frontends.torch.jobs import TorchJob
from ape.frontends.torch.math_mode import MathMode
from ape.frontends.torch.mutation import SCATTERS, Mutations
from ape.graph.dicts.dag import DagNode
from ape.graph.naming import Namer

aten = torch.ops.aten

_TRACE_ONLY = {
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
# Views that change the dtype. Any other op that changes it makes a copy.
_SAME_BITS = {
    *(aten.real.default, aten.imag.default, aten.view.dtype),
    *(aten.view_as_real.default, aten.view_as_complex.default),
}


@dataclass(frozen=True)
class Ref:
    """A value of the DAG. `dtype` is None if it is not a tensor."""

    value: str
    dtype: torch.dtype | None


class Translator:
    """Gathers `nodes`. An FX node becomes a `Ref`, a constant, or a list of those."""

    def __init__(self, names: Namer, generator: Ref, mode: MathMode) -> None:
        self.nodes: list[DagNode] = []
        self.checks: list[str] = []  # the values of assertions, which nothing else needs
        self.traced: dict[str, fx.Node] = {}  # the FX node behind each value
        self.generator = generator  # the state after the random nodes so far
        self.written: dict[Ref, Ref] = {}  # each buffer that was written, and its latest value
        self._names, self._mode = names, mode
        self._op_name = functools.cache(OpName.of)  # so that a custom op is pickled once

    def translate(
        self, module: fx.GraphModule, inputs: Sequence[Any], mutations: Mutations
    ) -> list[Any]:
        """The module's outputs, given its inputs."""
        graph = module.graph
        given = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        given |= {n: operator.attrgetter(n.target)(module) for n in graph.find_nodes(op="get_attr")}
        known = self.translate_nodes(graph, given, mutations)
        return list(fx.map_arg(graph.output_node().args[0], known.__getitem__))

    def translate_nodes(
        self, graph: fx.Graph, initial: Mapping[fx.Node, Any], mutations: Mutations
    ) -> dict[fx.Node, Any]:
        """What each node becomes, given those that call nothing."""
        known, (replacements, paths) = dict(initial), (mutations.replacements, mutations.paths)
        wholes = defaultdict(list)  # the nodes that stand for all of each buffer
        for node, path in paths.items():
            if len(path) == 1:
                wholes[path[0]].append(node)
        for node in graph.nodes:
            if node.op == "call_function":
                args, kwargs = fx.map_arg((node.args, node.kwargs), known.__getitem__)
                try:
                    known[node] = self._call(
                        node, replacements.get(node, node.target), args, kwargs
                    )
                except InputError as error:
                    raise InputError(f"in {_module_of(node) or 'the model'}, {error}") from None
                if node in replacements and node in paths:
                    buffer, *views = paths[node]
                    latest = self.written[initial[buffer]] = self._scatter(node, views, known)
                    known |= dict.fromkeys(wholes[buffer], latest)
                    for view in views:
                        latest = known[view] = self._op(view, *_view_of(latest, view, known))
                    known[node] = latest
        return known

    def _scatter(self, write: fx.Node, views: Sequence[fx.Node], known: dict[fx.Node, Any]) -> Ref:
        """The buffer's value, once the result of a write to the last of the views is put back."""
        result: Ref = known[write]
        for view in reversed(views):
            op, arguments = _view_of(known[view.args[0]], view, known)
            result = self._op(write, SCATTERS[op], {**arguments, "src": result})
        return result

    def _call(self, node: fx.Node, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if op is operator.getitem:
            return args[0][args[1]]
        if op is torch.ops.higher_order.cond:
            return self._both_branches(node, *args)
        if isinstance(op, HigherOrderOperator):
            raise InputError(f"ape can't place `{op.name()}`, which holds a graph of its own")
        if isinstance(op, OpOverload):
            return self._op(node, op, schemas.bind(op, args, kwargs))
        return self._add(node, op, args, kwargs, node.meta.get("val"))  # arithmetic on sizes

    def _op(self, node: fx.Node, op: OpOverload, arguments: schemas.Arguments) -> Any:
        if op in _TRACE_ONLY:
            return None
        if portable.is_identity(node):
            return next(iter(arguments.values()))
        if overwritten := schemas.overwritten_parameters(op, arguments):
            raise InputError(
                f"{op} overwrites its `{overwritten[0]}`, and PyTorch has no form that doesn't"
            )
        traced = node.meta.get("val")
        if op is aten.copy.default and portable.is_scratch_copy(node.args[0]):
            return self._add(node, assign, (arguments["self"], arguments["src"]), {}, traced)
        if op is aten._native_batch_norm_legit_no_training.default and _only_first_is_used(node):
            return [self._add_op(node, *portable.eager_batch_norm(arguments), traced[0])]
        result = self._add_op(node, *portable.portable(op, arguments), traced)
        if not op._schema.returns:
            self.checks.append(result.value)
        return result

    def _both_branches(
        self, node: fx.Node, condition: Any, yes: Any, no: Any, operands: Sequence[Any]
    ) -> list[Ref]:
        traced = node.meta["val"]
        if not all(
            isinstance(each, torch.Tensor) and all(type(length) is int for length in each.shape)
            for each in traced
        ):
            raise InputError("the branches of `torch.cond` must give tensors of fixed shapes")
        results = (self.translate(branch, operands, Mutations()) for branch in (yes, no))
        return [
            self._add(node, choose, (condition, first, second), {}, like)
            for first, second, like in zip(*results, traced, strict=True)
        ]

    def _add_op(
        self, node: fx.Node, op: OpOverload, arguments: schemas.Arguments, traced: Any
    ) -> Any:
        viewed = arguments.get(schemas.viewed_parameter(op) or "")
        random = schemas.is_random(op, arguments)
        return self._add(
            node, self._op_name(op), *schemas.unbind(op, arguments), traced, viewed, random
        )

    def _add(
        self,
        node: fx.Node,
        op: OpName | Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        traced: Any,
        viewed: object = None,
        random: bool = False,
    ) -> Any:
        """`traced` is the result as export saw it, and `viewed` the argument that it may view."""
        reads: list[Ref] = []

        def placeholder(ref: Ref) -> Placeholder:
            reads.append(ref)
            return Placeholder(len(reads) - 1)

        template = substituted((tuple(args), dict(kwargs)), Ref, placeholder)
        several = isinstance(traced, list | tuple)
        results = [self._fresh(node, each) for each in (traced if several else [traced])]
        aliases = _aliases(results, viewed, reads, converts=node.target not in _SAME_BITS)
        writes = list(results)
        if random:
            reads.append(self.generator)
            self.generator = Ref(self._names.plain(self.generator.value), self.generator.dtype)
            writes.append(self.generator)
        job = TorchJob(
            op,
            *template,
            arg_dtypes=tuple(ref.dtype for ref in reads),
            output_dtypes=tuple(ref.dtype for ref in writes),
            several=several,
            random=random,
            strides=(portable.strides_for_random_op if random else portable.strides_needed)(node),
            aliases=aliases,
            module=_module_of(node),
            mode=self._mode,
        )
        self.nodes.append(DagNode(job, *(tuple(r.value for r in refs) for refs in (reads, writes))))
        return results if several else results[0]

    def _fresh(self, node: fx.Node, traced: Any) -> Ref:
        if not pytree.tree_is_leaf(traced):
            raise InputError(f"{node.target} gives nested results, which ape can't place")
        if isinstance(traced, torch.Tensor) and traced.layout is not torch.strided:
            raise InputError(f"{node.target} gives a sparse tensor, and ape moves only dense ones")
        value = self._names.plain(node.name)
        self.traced[value] = node
        return Ref(value, getattr(traced, "dtype", None))


def choose(condition: torch.Tensor | bool, yes: torch.Tensor, no: torch.Tensor) -> torch.Tensor:
    if isinstance(condition, torch.Tensor):
        return torch.where(condition.reshape(()).bool(), yes, no)
    return (yes if condition else no).clone()


def assign(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """`old.copy_(new)` in new memory, by one kernel. ATen's `copy` would first clone `old`."""
    return torch.empty_like(old).copy_(new)


def _view_of(
    base: Ref, view: fx.Node, known: Mapping[fx.Node, Any]
) -> tuple[OpOverload, schemas.Arguments]:
    args, kwargs = fx.map_arg((view.args[1:], view.kwargs), known.__getitem__)
    return view.target, schemas.bind(view.target, (base, *args), kwargs)


def _aliases(
    results: Sequence[Ref], viewed: object, reads: Sequence[Ref], converts: bool
) -> dict[int, int]:
    sources = viewed if isinstance(viewed, list) else [viewed] * len(results)
    return {
        position: reads.index(source)
        for position, (result, source) in enumerate(zip(results, sources, strict=False))
        if isinstance(source, Ref) and not (converts and source.dtype != result.dtype)
    }


def _only_first_is_used(node: fx.Node) -> bool:
    return all(user.args[1] == 0 or not user.users for user in node.users)


def _module_of(node: fx.Node) -> str:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return str(paths[-1]) if paths else ""
