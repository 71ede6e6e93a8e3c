"""`ape.from_torch`, and `.pt2` files."""

import importlib.util
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ape.errors import MissingExtraError
from ape.graph.graph import Graph

MISSING = "PyTorch isn't installed. In a clone of ape, run: pip install '.[torch]'"


def from_torch(model: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None) -> Graph:
    """The graph of `model(*args, **kwargs)`, without gradients. The model is left as it was.

    `model` is a `torch.nn.Module`, or an `ExportedProgram`, whose own example inputs serve if none
    are given. Parameters and buffers are resident.
    """
    _require_torch()
    from ape.frontends.torch.exporting import export
    from ape.frontends.torch.importing import graph_of

    return graph_of(export(model, args, kwargs))


def is_model(thing: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(thing, torch.nn.Module | torch.export.ExportedProgram)


def read_pt2(path: Path) -> Any:
    """The `ExportedProgram` that `torch.export.save` wrote. This may run its author's code."""
    _require_torch()
    from ape.frontends.torch.exporting import load

    return load(path)


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise MissingExtraError(MISSING)
