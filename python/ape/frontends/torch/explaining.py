"""Turning a failure inside PyTorch's export into a reason, a line and a hint."""

import contextlib
import io
import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from ape.errors import InputError, summarise

HOW_TO_TRAIN = "For a training step, give the plain module with `loss` and `optimizer`"

# The first pattern that PyTorch's message has decides the hint.
_HINTS = {
    r"ScriptModule": "TorchScript can't be exported: give the module as it was before `torch.jit`",
    r"does not require grad": HOW_TO_TRAIN,
    r"Expected FakeTensor, got": (
        f"PyTorch 2.11 fails so if `forward` calls `torch.func.grad`. {HOW_TO_TRAIN}"
    ),
    r"CheckpointError": (
        "A checkpointed module must do the same when it runs again: for transformers, pass "
        "`use_cache=False`"
    ),
    r"Cache\b": "With this release of transformers, pass no cache, and `use_cache=False`",
    r"data-dependent|DataDependent": (
        "Python can't branch on a tensor's contents in an exported model: use `torch.where`"
    ),
    r"DynamicOutputShape": (
        "A training step can't have a tensor whose size depends on values, as with `ctc_loss` or "
        "an index of booleans: use `torch.where`"
    ),
    r"not a known type|Unsupported input type": (
        "Inputs and outputs must be tensors or numbers, or tuples, lists and dicts of them"
    ),
    r"\.numpy\(\)|data pointer": "An exported model can't pass its tensors to NumPy or to C",
    r"Constant .* is mutated": "Only a buffer can hold state: use `register_buffer`",
    r"expected compiled_fn to be GraphModule": (
        "The model writes to a parameter or buffer that overlaps another: give each its own memory"
    ),
    r"allow_tf32 is enabled for cuDNN": (
        "PyTorch's export fails once cuDNN's `fp32_precision` is set: "
        "set `torch.backends.cudnn.allow_tf32` instead"
    ),
}
_USUAL_HINT = "Check that `model(*args, **kwargs)` runs, and then try `torch.export.export` on it"
_LIBRARIES = tuple(f"{Path(file).parent}/" for file in (torch.__file__, __file__))


@contextlib.contextmanager
def explained(failure: str, usual_hint: str = _USUAL_HINT) -> Iterator[None]:
    try:
        with quiet():
            yield
    except InputError as error:
        raise InputError(f"{error}{source_line(error)}") from None
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        hint = next(hints, usual_hint)
        raise InputError(f"{failure}: {summarise(error)}{source_line(error)}\n{hint}") from error


def source_line(error: BaseException) -> str:
    """The last line of the model's own code that ran."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not frame.filename.startswith((*_LIBRARIES, contextlib.__file__))
    ]
    return "".join(f"\n    {at.filename}, line {at.lineno}: {at.line}" for at in frames[-1:])


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drop what is printed if the block fails: export dumps its trace, burying the reason."""
    with contextlib.redirect_stderr(io.StringIO()) as printed, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*(LeafSpec|buffer is not writable|_flat_weights)")
        yield
    sys.stderr.write(printed.getvalue())
