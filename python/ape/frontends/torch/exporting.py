"""Getting an `ExportedProgram` and its example inputs, or saying why there is none."""

import contextlib
import logging
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ape.errors import InputError, WrongTypeError, summarise
from ape.frontends.torch import compiled
from ape.frontends.torch.call_log import CallLog, logging_calls
from ape.frontends.torch.calling import leaves_of
from ape.frontends.torch.capture import as_if_capturing
from ape.frontends.torch.explaining import explained, quiet
from ape.frontends.torch.math_mode import restored_on_failure, under_autocast
from ape.frontends.torch.meta_as_cpu import meta_as_cpu
from ape.frontends.torch.quick_export import quick_export
from ape.frontends.torch.repeated_calls import ReusingRepeatedCalls
from ape.frontends.torch.side_effects import undoing_side_effects
from ape.frontends.torch.tensors import is_strided, strided_copy

if TYPE_CHECKING:
    from ape.frontends.torch.huggingface.adapting import Adapter

IN_TRANSFORMERS_5 = "LinearAttentionCacheLayerMixin"  # older releases are exported as they are


@dataclass(frozen=True)
class Export:
    program: ExportedProgram
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    module: torch.nn.Module | None = None  # what was exported, if ape did that
    was_compiled: bool = False  # the module, or some part of it
    log: CallLog | None = None  # of the module's calls while it was exported
    adapter: "Adapter | None" = None  # for a transformers model; it made the module and arguments


def export(model: object, args: Any, kwargs: Mapping[str, Any] | None) -> Export:
    if not isinstance(model, torch.nn.Module | ExportedProgram):
        raise WrongTypeError(
            f"`model` must be a torch.nn.Module or an ExportedProgram, not a {type(model).__name__}"
        )
    args, kwargs = checked_arguments(args, kwargs)
    if isinstance(model, ExportedProgram) and not args and not kwargs:
        args, kwargs = model.example_inputs or ((), {})
    adapter = _adapter_for(model, tuple(args), dict(kwargs or {}))
    if adapter:
        args, kwargs = adapter.args, adapter.kwargs
    # Export takes a tensor that is passed twice for one input, and the caller may change theirs.
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, copy_of_input, (tuple(args), dict(kwargs or {}))
    )
    if isinstance(model, ExportedProgram):
        _check_arguments(model, args, kwargs)
        result = Export(model, args, kwargs, None, compiled.has_compiled_module(model))
    else:
        result = _trace(adapter.model if adapter else model, args, kwargs, adapter)
    if result.was_compiled:
        warnings.warn(compiled.NOTE, stacklevel=3)
    return result


def checked_arguments(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, tuple | list):
        raise WrongTypeError(
            f"`args` must be a tuple of the model's arguments, not a {type(args).__name__}; "
            "keyword arguments go in `kwargs`"
        )
    if not isinstance(kwargs, Mapping | None):
        raise WrongTypeError(f"`kwargs` must be a dict, not a {type(kwargs).__name__}")
    if under_autocast():
        raise InputError(
            "the graph would leave out the `torch.autocast` that is active here; "
            "use autocast inside the model's `forward`"
        )
    return tuple(args), dict(kwargs or {})


def under_capture(earlier: Export) -> Export:
    """The same module, exported with the branches that it takes while a CUDA graph is captured."""
    assert earlier.module is not None
    with as_if_capturing():
        return _trace(earlier.module, earlier.args, earlier.kwargs, earlier.adapter)


def with_traced_branches(earlier: Export) -> Export:
    """The same module, exported with the branches that transformers takes when it is traced."""
    assert earlier.module is not None
    return _trace(earlier.module, earlier.args, earlier.kwargs, adapter=None)


def _trace(model: torch.nn.Module, args: Any, kwargs: Any, adapter: "Adapter | None") -> Export:
    with (
        explained(f"PyTorch can't export {type(model).__name__}"),
        restored_on_failure(),
        torch.no_grad(),
        ReusingRepeatedCalls() if adapter else contextlib.nullcontext(),
        undoing_side_effects(model) as monitor,
        logging_calls(model) as log,
        quick_export(model),
        meta_as_cpu([*model.parameters(), *model.buffers(), *pytree.tree_leaves((args, kwargs))]),
        adapter.tracing() if adapter else contextlib.nullcontext(),
    ):
        program = torch.export.export(model, args, kwargs, strict=False)
    return Export(program, args, kwargs, model, monitor.saw_compile, log, adapter)


def load(path: Path) -> ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is cut short, or is not a file from `torch.export.save`")
    try:
        with path.open("rb") as file, quiet(), _logged_errors() as logged:
            return torch.export.load(file)
    except Exception as error:
        raise InputError(
            f"PyTorch {torch.__version__} can't load {path}: {summarise([*logged, error][0])}\n"
            "If it needs another library's types or ops, write a graph file that imports that "
            "library and sets `model = torch.export.load(...)`"
        ) from error


def _adapter_for(model: object, args: Any, kwargs: Any) -> "Adapter | None":
    caches = sys.modules.get("transformers.cache_utils")
    if not isinstance(model, torch.nn.Module) or not hasattr(caches, IN_TRANSFORMERS_5):
        return None
    from ape.frontends.torch.huggingface import adapting

    is_needed = adapting.is_needed(model, args, kwargs)
    return adapting.Adapter(model, args, kwargs) if is_needed else None


def copy_of_input(tensor: torch.Tensor) -> torch.Tensor:
    return strided_copy(tensor, tensor.device) if is_strided(tensor) else tensor.detach().clone()


def _check_arguments(program: ExportedProgram, args: Any, kwargs: Any) -> None:
    leaves = leaves_of(program.call_spec.in_spec, args, kwargs)
    specs = program.graph_signature.input_specs
    placeholders = zip(specs, program.graph.find_nodes(op="placeholder"), strict=True)
    inputs = [node for spec, node in placeholders if spec.kind is InputKind.USER_INPUT]
    paths, _ = pytree.tree_flatten_with_path(
        pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    )
    try:
        _check_input_constraints_for_graph(inputs, paths, program.range_constraints)
    except RuntimeError as error:
        raise InputError(f"the program was exported for other arguments: {error}") from None
    for node, leaf in zip(inputs, leaves, strict=True):
        if isinstance(leaf, torch.Tensor) and leaf.dtype != (dtype := node.meta["val"].dtype):
            raise WrongTypeError(f"{node.name} is {leaf.dtype}, but was exported as {dtype}")


@contextlib.contextmanager
def _logged_errors() -> Iterator[list[BaseException]]:
    """`torch.export.load` logs why it failed, and raises an error that refers to the log."""
    errors: list[BaseException] = []

    def withhold(record: logging.LogRecord) -> bool:
        if record.exc_info and (error := record.exc_info[1]):
            errors.append(error)
        return not record.exc_info

    logger = logging.getLogger("torch.export")
    logger.addFilter(withhold)
    try:
        yield errors
    finally:
        logger.removeFilter(withhold)
