"""Loading graph files: Python that defines a graph or a model, or a library's own format."""

import contextlib
import dataclasses
import functools
import inspect
import linecache
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ape.errors import (
    ApeError,
    InputError,
    MissingExtraError,
    MissingFileError,
    TooLargeError,
    summarise,
    warn_unused,
)
from ape.files import PathLike, read_bytes, read_text
from ape.foreign_formats import naming_foreign_formats
from ape.frontends import registry, siblings
from ape.frontends.settings import Parameters, recorded_all
from ape.graph.graph import Graph

_EXAMPLES = Path(__file__).parent.parent / "examples"
_AS_WRITTEN = "--as-written (`rewrite=False`)"


def example_names() -> list[str]:
    return sorted(path.stem for path in _EXAMPLES.glob("[!_]*.py"))


def load_graph(source: PathLike, *, rewrite: bool = True, **settings: Any) -> Graph:
    """The graph in a graph file or a `.pt2` file, or the example of that name.

    Loading either kind of file runs its author's code. `rewrite` is for PyTensor's graphs.
    `settings` are passed to the file's function `graph`, with text converted to the type of the
    parameter's annotation or default.
    """
    return GraphFile(source, rewrite).build(settings)


def graph_of_model(model: object) -> Graph | None:
    """The graph that a file defining only this `model` would have, or None if it is no model."""
    namespace = {"model": model}
    entry = next((entry for entry in registry.ENTRIES if entry.recognises(namespace)), None)
    return entry.graph_in(namespace, rewrite=True) if entry else None


class GraphFile:
    """A graph file that has been run once, and can give its graph for any settings."""

    def __init__(self, source: PathLike, rewrite: bool = True) -> None:
        self._source, self._path, self._rewrite = source, _find(source), rewrite
        self._folder = self._path.resolve().parent
        with naming_foreign_formats(self._path, "graph"), siblings.importable(self._folder):
            owner = registry.entry_for_suffix(self._path)
            read = owner.READERS[self._path.suffix.lower()] if owner else _run
            self._namespace = read(self._path)

    def arguments(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The typed value of every setting, defaults included. Nothing is built."""
        with self._named_in_errors():
            if function := self._function(settings):
                return Parameters(function).arguments(settings)
            if settings:
                raise InputError(
                    f"it takes no settings, and was given {', '.join(settings)}. To take them, a "
                    "graph file defines a function such as `def graph(batch=1)` that gives a Graph"
                )
            return {}

    def build(self, settings: Mapping[str, Any]) -> Graph:
        arguments = self.arguments(settings)
        # A model may import the modules beside its file as late as its `forward`.
        with naming_foreign_formats(self._path, "graph"), siblings.importable(self._folder):
            function = self._function(settings)
            graph = self._call(function, arguments) if function else self._fixed_graph()
        # For a setting that is None, the function's graph may state the value that it chose.
        used = {k: graph.settings.get(k) if v is None else v for k, v in arguments.items()}
        return dataclasses.replace(graph, name=self._path.stem, settings=recorded_all(used))

    def _function(self, settings: Mapping[str, Any]) -> Callable[..., Any] | None:
        """The file's function `graph`. In a file that is complete without it, it is a helper."""
        function = self._namespace.get("graph")
        if not (inspect.isroutine(function) or isinstance(function, functools.partial)):
            return None
        complete = any(set(entry.NAMES) <= self._namespace.keys() for entry in registry.ENTRIES)
        return function if settings or not complete else None

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Graph:
        takes_rewrite = Parameters(function).takes_rewrite
        try:
            graph = function(**arguments, **({"rewrite": self._rewrite} if takes_rewrite else {}))
        except ApeError:
            with self._named_in_errors():
                raise
        except (Exception, SystemExit) as error:
            raise _explain(error, self._path) from error
        if not isinstance(graph, Graph):
            kind = "None" if graph is None else f"a {type(graph).__name__}"
            raise InputError(
                f"{self._source}: its function `graph` gave {kind}, not a Graph; "
                "return ape.from_pymc(model), ape.from_torch(model, args) or ape.from_theano(...)"
            )
        if not (self._rewrite or takes_rewrite):
            warn_unused(f"{_AS_WRITTEN}: the function `graph` has no parameter `rewrite`")
        return graph

    def _fixed_graph(self) -> Graph:
        if isinstance(graph := self._namespace.get("graph"), Graph):
            if graph.rewritten and not self._rewrite:
                warn_unused(f"{_AS_WRITTEN}: the file's `graph` is already rewritten")
            return graph
        with self._named_in_errors():
            entry = registry.entry_for_namespace(self._namespace)
            return entry.graph_in(self._namespace, self._rewrite)

    @contextlib.contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ApeError as error:
            raise type(error)(f"{self._source}: {error}") from error.__cause__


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
