"""Getting an `ExportedProgram` and its example inputs, or saying why there is none."""

import contextlib
import copy
import io
import logging
import re
import sys
import traceback
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ape.errors import InputError, WrongTypeError, summarise
from ape.frontends.torch import portable
from ape.frontends.torch.calling import leaves_of

# The first pattern that PyTorch's message has decides the hint.
_HINTS = {
    r"Cache": "A transformers model exports only with `use_cache=False`",
    r"data-dependent|DataDependent": (
        "Python can't branch on a tensor's contents in an exported model: use `torch.where`"
    ),
    r"not a known type|Unsupported input type": (
        "Inputs and outputs must be tensors or numbers, or tuples, lists and dicts of them"
    ),
    r"\.numpy\(\)|data pointer": "An exported model can't pass its tensors to NumPy or to C",
    r"": "Check that `model(*args, **kwargs)` runs, and then try `torch.export.export` on it",
}
_LIBRARIES = tuple(str(Path(file).parent) for file in (torch.__file__, __file__))


@dataclass(frozen=True)
class Export:
    program: ExportedProgram
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    module: torch.nn.Module | None = None  # what was exported, if ape did that


def export(model: object, args: Any, kwargs: Mapping[str, Any] | None) -> Export:
    if not isinstance(model, torch.nn.Module | ExportedProgram):
        raise WrongTypeError(
            f"`model` must be a torch.nn.Module or an ExportedProgram, not a {type(model).__name__}"
        )
    args = (args,) if isinstance(args, torch.Tensor) else args
    if not isinstance(args, tuple | list):
        raise WrongTypeError(
            f"`args` must be a tuple of the model's arguments, not a {type(args).__name__}; "
            "keyword arguments go in `kwargs`"
        )
    if not isinstance(kwargs, Mapping | None):
        raise WrongTypeError(f"`kwargs` must be a dict, not a {type(kwargs).__name__}")
    if isinstance(model, ExportedProgram) and not args and not kwargs:
        args, kwargs = model.example_inputs or ((), {})
    # Export takes a tensor that is passed twice for one input, and the caller may change theirs.
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, lambda tensor: tensor.detach().clone(), (tuple(args), dict(kwargs or {}))
    )
    if isinstance(model, ExportedProgram):
        _check_arguments(model, args, kwargs)
        return Export(model, args, kwargs)
    with _explained(f"PyTorch can't export {type(model).__name__}"), torch.no_grad():
        return Export(torch.export.export(model, args, kwargs, strict=False), args, kwargs, model)


def functional(program: ExportedProgram) -> ExportedProgram:
    """A copy that overwrites nothing, and has no regions such as `torch.autocast`."""
    with _explained("PyTorch can't remove the model's in-place ops"):
        program = copy_of(program, share_tensors=True)
        # An idle dropout returns its argument, but PyTorch's pass would take it for a copy.
        for node in program.graph.nodes:
            if portable.is_idle_dropout(node):
                node.target, node.args = torch.ops.aten.alias.default, node.args[:1]
        program.graph_module.recompile()
        return program.run_decompositions({})


def copy_of(program: ExportedProgram, share_tensors: bool) -> ExportedProgram:
    tensors = [*program.state_dict.values(), *program.constants.values()] if share_tensors else []
    with _quiet():
        twin = copy.deepcopy(program, {id(tensor): tensor for tensor in tensors})
    placeholders = twin.graph.find_nodes(op="placeholder")
    for spec, node in zip(twin.graph_signature.input_specs, placeholders, strict=True):
        spec.arg.name = node.name  # copying renames one that is called `input`
    return twin


def load(path: Path) -> ExportedProgram:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is cut short, or is not a file from `torch.export.save`")
    try:
        with path.open("rb") as file, _quiet(), _logged_errors() as logged:
            return torch.export.load(file)
    except Exception as error:
        raise InputError(
            f"PyTorch {torch.__version__} can't load {path}: {summarise([*logged, error][0])}\n"
            "If it needs another library's types or ops, write a graph file that imports that "
            "library and sets `model = torch.export.load(...)`"
        ) from error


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
def _explained(failure: str) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        raise InputError(f"{failure}: {summarise(error)}{_place(error)}\n{hint}") from error


def _place(error: Exception) -> str:
    """The last line of the model's own code that ran."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not frame.filename.startswith((*_LIBRARIES, contextlib.__file__))
    ]
    return "".join(f"\n    {at.filename}, line {at.lineno}: {at.line}" for at in frames[-1:])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """A failed export prints all that it had traced, which would bury the reason."""
    with contextlib.redirect_stderr(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*(LeafSpec|buffer is not writable|_flat_weights)")
        yield
    sys.stderr.write(printed.getvalue())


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
