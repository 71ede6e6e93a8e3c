"""Running PyTorch's functionalisation, the pass that removes in-place ops, without its faults.

The pass trusts schemas, so it loses a write that an op doesn't declare, or that goes through a
view that an op doesn't declare.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram

from ape.frontends.torch import portable, schemas
from ape.frontends.torch.copying import copy_of_program
from ape.frontends.torch.explaining import explained
from ape.frontends.torch.meta_as_cpu import meta_as_cpu
from ape.frontends.torch.tensors import is_plain, memory_of

aten = torch.ops.aten

_WITH_DECLARED_VIEWS = {
    aten._unsafe_view.default: aten.view.default,
    aten.unsafe_chunk.default: aten.chunk.default,
    aten.unsafe_split.Tensor: aten.split.Tensor,
    aten.unsafe_split_with_sizes.default: aten.split_with_sizes.default,
}


def functional(program: ExportedProgram, keep_copies: bool) -> ExportedProgram:
    """A copy that overwrites nothing, and has no regions such as `torch.autocast`.

    With `keep_copies`, each `buffer.copy_(source)` still has a node, as it has a kernel.
    """
    stored = [*program.state_dict.values(), *program.constants.values()]
    traced = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    # A program that the user exported on the meta device is left there.
    was_on_cpu = not any(getattr(value, "is_meta", False) for value in traced)
    failure = "PyTorch can't remove the model's in-place ops"
    with explained(failure), meta_as_cpu(stored if was_on_cpu else ()):
        program = copy_of_program(program, share_tensors=True)
        _merge_tied(program)
        modules = [m for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]
        buffers = program.graph_signature.inputs_to_buffers if keep_copies else {}
        kept = {node for node in program.graph.nodes if node.name in buffers}
        for module in modules:
            _declare_views(module)
            _convert_before_copying(module, kept)
            module.recompile()
        result = program.run_decompositions(_decompositions(list(_ops_in(modules))))
    _restore_scratch_copies(program, result)
    return result


def _restore_scratch_copies(before: ExportedProgram, after: ExportedProgram) -> None:
    """The pass makes each a `clone`, which would be timed."""
    copies = filter(portable.is_scratch_copy, before.graph.nodes)
    inputs = {node.args[0].name for node in copies} & set(before.graph_signature.user_inputs)
    for node in after.graph.find_nodes(op="call_function", target=aten.clone.default):
        if node.args[0].name in inputs:
            node.target, node.kwargs = aten.lift_fresh_copy.default, {}


def _merge_tied(program: ExportedProgram) -> None:
    """Give each tied tensor one placeholder. The pass fails if a written tensor has two."""
    signature, first = program.graph_signature, dict[object, fx.Node]()
    state = {**program.state_dict, **program.constants}
    updated = {spec.target for spec in signature.output_specs}
    placeholders = program.graph.find_nodes(op="placeholder")
    for spec, node in list(zip(signature.input_specs, placeholders, strict=True)):
        tensor = state.get(spec.target)
        if not isinstance(tensor, torch.Tensor) or not is_plain(tensor):
            continue
        kept = first.setdefault(memory_of(tensor), node)
        if kept is not node and spec.target not in updated:
            signature.replace_all_uses(node.name, kept.name)
            signature.input_specs[:] = [each for each in signature.input_specs if each is not spec]
            node.replace_all_uses_with(kept)
            program.graph.erase_node(node)
            program.state_dict.pop(spec.target, None)
            program.constants.pop(spec.target, None)


def _declare_views(module: fx.GraphModule) -> None:
    for node in module.graph.nodes:
        if portable.is_inactive_dropout(node):
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
        elif node.op == "call_function":
            node.target = _WITH_DECLARED_VIEWS.get(node.target, node.target)


def _convert_before_copying(module: fx.GraphModule, kept: Container[fx.Node]) -> None:
    """Give each `copy_` a source of its target's dtype and shape.

    The pass replaces `buffer.copy_(source)` by `source`, which would lose a cast or a broadcast.
    A copy to one of the `kept` buffers gets such a node even if it would lose neither.
    """
    for node in list(module.graph.find_nodes(op="call_function", target=aten.copy_.default)):
        target, source = (getattr(arg, "meta", {}).get("val") for arg in node.args[:2])
        is_kept = portable.before_idle_casts(node.args[0]) in kept
        if is_kept or not isinstance(source, torch.Tensor) or _type_of(source) != _type_of(target):
            with module.graph.inserting_before(node):
                converted = module.graph.call_function(aten.copy.default, node.args[:2])
            converted.meta = dict(node.meta)
            node.update_arg(1, converted)


def _type_of(tensor: torch.Tensor) -> tuple[torch.dtype, str]:
    return tensor.dtype, repr(tensor.shape)  # comparing symbolic lengths would add a guard


def _ops_in(modules: Sequence[fx.GraphModule]) -> Iterator[tuple[OpOverload, schemas.Arguments]]:
    for module in modules:
        for node in module.graph.nodes:
            if isinstance(node.target, OpOverload):
                yield node.target, schemas.bind(node.target, node.args, node.kwargs)


def _decompositions(
    calls: Sequence[tuple[OpOverload, schemas.Arguments]],
) -> dict[OpOverload, Callable[..., Any]]:
    """Decompose the ops whose schemas hide a view or a write, since their parts declare it."""
    writers = {op for op, arguments in calls if schemas.overwritten_parameters(op, arguments)}
    viewers = {op for op, arguments in calls if writers and _may_hide_a_view(op, arguments)}
    hiding = viewers | (writers & {aten.instance_norm.default})
    table = torch.export.default_decompositions() if hiding else {}
    return {op: table[op] for op in hiding if op in table}


def _may_hide_a_view(op: OpOverload, arguments: schemas.Arguments) -> bool:
    is_product = op is aten.einsum.default and len(arguments["tensors"]) > 1
    return schemas.hides_a_view(op) and not is_product
