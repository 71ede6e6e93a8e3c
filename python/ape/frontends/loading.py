"""Graph files, which are Python that defines a graph or a model, and saved PyTorch programs."""

import contextlib
import dataclasses
import linecache
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from ape.errors import (
    ApeError,
    InputError,
    MissingExtraError,
    MissingFileError,
    TooLargeError,
    summarise,
)
from ape.files import PathLike, read_bytes, read_text
from ape.foreign_formats import naming_foreign_formats
from ape.frontends.torch.entry import MISSING, from_torch, is_model, read_pt2
from ape.graph.graph import Graph

_EXAMPLES = Path(__file__).parent.parent / "examples"
_SIGNS_OF_TORCH = re.compile(rb"^\s*(import|from) +torch|^model *[=,:]", re.MULTILINE)


def example_names() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES.glob("[!_]*.py"))


def load_graph(source: PathLike, *, rewrite: bool = True) -> Graph:
    """The graph in a graph file or a `.pt2` file, or the example of that name.

    Loading either kind of file runs its author's code. `rewrite` is for PyTensor's graphs.
    """
    path = _find(source)
    # A model may import the modules beside its file as late as its `forward`.
    with naming_foreign_formats(path, "graph"), _siblings_importable(path):
        namespace = {"model": read_pt2(path)} if _is_pt2(path) else _run(path)
        try:
            graph = _graph_in(namespace, rewrite)
        except ApeError as error:
            raise type(error)(f"{source}: {error}") from error.__cause__
    return dataclasses.replace(graph, name=path.stem)


def _graph_in(namespace: dict[str, Any], rewrite: bool) -> Graph:
    missing = [name for name in ("inputs", "outputs") if name not in namespace]
    model = namespace.get("model")
    if is_model(model) or (missing and "model" in namespace and "args" in namespace):
        return from_torch(model, namespace.get("args", ()), namespace.get("kwargs"))
    if missing:
        raise InputError(
            f"it doesn't define {' or '.join(f'`{name}`' for name in missing)}. A graph file "
            "defines `inputs`, `outputs`, and `input_shapes` or `input_values`; "
            "or for PyTorch, `model` and `args`"
        )
    from ape.frontends.theano.importing import from_theano

    return from_theano(
        namespace["inputs"],
        namespace["outputs"],
        namespace.get("input_shapes"),
        namespace.get("input_values"),
        rewrite=rewrite,
    )


def _is_pt2(path: Path) -> bool:
    return path.suffix.lower() == ".pt2"


def libraries_of(source: PathLike) -> tuple[str, ...]:
    """A guess at the slow imports that a graph needs, so that a worker can get ahead with them."""
    path = _find(source)
    if _is_pt2(path):
        return ("torch",)
    with naming_foreign_formats(path, "graph"):
        text = read_bytes(path) if path.is_file() else b""  # a pipe can be read only once
    return ("torch",) if b"pytensor" not in text and _SIGNS_OF_TORCH.search(text) else ("pytensor",)


def _find(source: PathLike) -> Path:
    path = Path(source)
    if not path.is_file() and str(source) in example_names():
        return _EXAMPLES / f"{source}.py"
    if not path.exists():
        raise MissingFileError(
            f"there is no graph file {source}, and no example of that name "
            f"(the examples are {', '.join(example_names())})"
        )
    return path


def _run(path: Path) -> dict[str, Any]:
    raw = read_bytes(path)
    # Python honours a UTF-8 mark and a coding line by itself, but not UTF-16.
    source = read_text(path) if b"\0" in raw else raw
    # No module has this name, so classes that the file defines are sent to workers whole.
    namespace: dict[str, Any] = {"__name__": "__graph_file__", "__file__": str(path)}
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), namespace)
    except (Exception, SystemExit) as error:
        raise _explain(error, path) from error
    return namespace


def _explain(error: BaseException, path: Path) -> ApeError:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    cause = summarise(error)
    if isinstance(error, SyntaxError) and error.filename == str(path):
        lines, cause = [error.lineno], f"{type(error).__name__}: {error.msg}"
    message = f"{path}: {cause}"
    if lines and lines[-1]:
        linecache.checkcache(str(path))
        code = linecache.getline(str(path), lines[-1]).strip()[:200]
        message = f"{path}, line {lines[-1]}: {cause}\n    {code}".rstrip()
    if isinstance(error, MemoryError):
        return TooLargeError(f"too large for memory, in {message}")
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return MissingExtraError(f"{message}\n{MISSING}")
    return InputError(message)


@contextlib.contextmanager
def _siblings_importable(path: Path) -> Iterator[None]:
    """As for a script. Workers may not see that folder, so those modules travel by value."""
    folder = path.resolve().parent
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
    for name in sys.modules.keys() - before:
        top = folder / name.partition(".")[0]
        file = Path(getattr(sys.modules[name], "__file__", None) or "/")
        if file == top.with_suffix(".py") or file.is_relative_to(top):
            cloudpickle.register_pickle_by_value(sys.modules[name])
