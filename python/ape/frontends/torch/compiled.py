"""Noticing that a model uses `torch.compile`, which export leaves out without an error."""

import contextlib
import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from torch.export import ExportedProgram

NOTE = (
    "The model uses `torch.compile`, which export leaves out: ape times and runs the uncompiled "
    "ops, and the compiled model may be much quicker. `apecore.measure` times it as a whole."
)

_IGNORED = "torch.compile is ignored"  # PyTorch's warning, if `forward` itself calls it


def has_compiled_module(program: ExportedProgram) -> bool:
    """A compiled module leaves `_orig_mod` in its paths. A compiled function leaves no trace."""
    stacks = (node.meta.get("nn_module_stack") or {} for node in program.graph.nodes)
    paths = {*program.state_dict, *(path for stack in stacks for path, _ in stack.values())}
    return any("_orig_mod" in path.split(".") for path in paths)


def is_under_compile() -> bool:
    """Whether a compiled module or function is running, other than one of `torch.cond`'s own."""
    return any(
        frame.f_code.co_name == "compile_wrapper"
        and frame.f_globals["__name__"] == "torch._dynamo.eval_frame"
        and "_higher_order_ops" not in (frame.f_back or frame).f_code.co_filename
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )


@contextlib.contextmanager
def reporting_calls(report: Callable[[], None]) -> Iterator[None]:
    """A context for export, in which each call of `torch.compile` calls `report`."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def report_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
            if str(message).startswith(_IGNORED):
                report()
            else:
                show(message, *details, **more)

        warnings.filterwarnings("always", _IGNORED)
        warnings.showwarning = report_or_show
        yield
