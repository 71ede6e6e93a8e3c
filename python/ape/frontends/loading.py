"""Loading graph files: Python that defines a graph or a model, or a library's own format."""

import dataclasses
import linecache
import traceback
from pathlib import Path
from typing import Any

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
from ape.frontends import registry, siblings
from ape.graph.graph import Graph

_EXAMPLES = Path(__file__).parent.parent / "examples"


def example_names() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES.glob("[!_]*.py"))


def load_graph(source: PathLike, *, rewrite: bool = True) -> Graph:
    """The graph in a graph file or a `.pt2` file, or the example of that name.

    Loading either kind of file runs its author's code. `rewrite` is for PyTensor's graphs.
    """
    path = _find(source)
    # A model may import the modules beside its file as late as its `forward`.
    with naming_foreign_formats(path, "graph"), siblings.importable(path.resolve().parent):
        owner = registry.entry_for_suffix(path)
        namespace = owner.READERS[path.suffix.lower()](path) if owner else _run(path)
        try:
            graph = registry.entry_for_namespace(namespace).graph_in(namespace, rewrite)
        except ApeError as error:
            raise type(error)(f"{source}: {error}") from error.__cause__
    return dataclasses.replace(graph, name=path.stem)


def libraries_of(source: PathLike) -> tuple[str, ...]:
    """A guess at the slow imports that a graph needs, so that a worker can start them early."""
    path = _find(source)
    if owner := registry.entry_for_suffix(path):
        return (owner.LIBRARY,)
    with naming_foreign_formats(path, "graph"):
        text = read_bytes(path) if path.is_file() else b""  # a pipe can be read only once
    return tuple(entry.LIBRARY for entry in registry.likely_entries(text))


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
    if isinstance(error, ModuleNotFoundError) and (entry := registry.entry_for_library(error.name)):
        return MissingExtraError(f"{message}\n{entry.INSTALL_HINT}")
    return InputError(message)
