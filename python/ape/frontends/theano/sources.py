"""Which line of the user's code each variable comes from, and keeping that through rewrites."""

import functools
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from ape.frontends.theano.library import Apply, Variable, family, library_named, library_of
from ape.graph.record import Source

_MARK = "ape_source"
_APE = Path(__file__).parents[2]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALLED = frozenset(["site-packages", "dist-packages"])
_GRAPH_BUILDERS = {"theano", "pytensor", "pymc", "pymc_extras"}  # wherever they are installed


def source_of(variable: Variable) -> Source | None:
    """The variable's mark, or else the user's line in the stack that its library recorded."""
    if marked := getattr(variable.tag, _MARK, None):
        return marked  # type: ignore[no-any-return]
    return next(filter(None, map(_user_line, getattr(variable.tag, "trace", ()))), None)


def mark(variables: Iterable[Variable], source: Source | None) -> None:
    """Give a source to variables that are ape's own copies."""
    for variable in variables if source else ():
        setattr(variable.tag, _MARK, source)


def sources_of(nodes: Sequence[Apply]) -> dict[Apply, Source]:
    """For nodes in topological order. One with no source of its own takes its arguments'."""
    found: dict[Apply, Source] = {}
    for node in nodes:
        inherited = (found[arg.owner] for arg in node.inputs if arg.owner in found)
        if source := source_of(node.outputs[0]) or next(inherited, None):
            found[node] = source
    return found


def joined(sources: Sequence[Source]) -> Source:
    """The first source's line, with the random variables of all."""
    variables = {name for source in sources for name in source.variables}
    return replace(sources[0], variables=tuple(sorted(variables)))


def track_sources(graph: Any) -> None:
    """From now on, a `FunctionGraph`'s new nodes get the source of the variable they replace."""
    graph.attach_feature(_feature(library_of(graph).name)())


@functools.cache
def _feature(library: str) -> type:
    features = library_named(library).submodule(
        "gof.toolbox" if library == "theano" else "graph.features"
    )
    return type("SourceTracker", (_SourceTracker, features.Feature), {})


class _SourceTracker:
    """The callbacks of a `Feature`, whose class depends on the library."""

    def __init__(self) -> None:
        self._imported: list[Apply] = []

    def on_import(self, graph: Any, node: Apply, reason: object) -> None:
        if not hasattr(node.outputs[0].tag, _MARK):
            self._imported.append(node)

    def on_change_input(
        self, graph: Any, reader: Any, position: int, old: Variable, new: Variable, reason: object
    ) -> None:
        imported, self._imported = self._imported, []
        if (source := source_of(old)) is None or old.owner is None:
            return
        for node in imported:
            loop = _source_of_loop(old) if family(node.op) == "Scan" else None
            mark(node.outputs, loop or (source if node is new.owner else _narrowed(source, node)))
        # A node that replaces its twin, or several fused nodes, serves all their variables.
        own = source_of(new) if new.owner and source.variables else None
        if own and own != source and (new.owner.outputs[1:] or new.owner.op == old.owner.op):
            mark(new.owner.outputs, joined([own, source]))


def _source_of_loop(variable: Variable) -> Source | None:
    """A Scan is often rebuilt when a slice of its result is replaced, which is on a later line."""
    while variable.owner and family(variable.owner.op) == "Subtensor":
        variable = variable.owner.inputs[0]
    return source_of(variable) if variable.owner and family(variable.owner.op) == "Scan" else None


def _narrowed(source: Source, node: Apply) -> Source:
    """The source of one of the nodes that replace a sum, which may hold only some of its terms."""
    args = [source_of(arg) for arg in node.inputs if arg.owner] if source.variables[1:] else []
    known = list(filter(None, args))
    if known and (own := joined(known)).variables and {*own.variables} < {*source.variables}:
        return own
    return source


def _user_line(stack: Sequence[Sequence[Any]]) -> Source | None:
    for file, line, function, *_ in reversed(stack):
        author = _author(file)
        if author == "ape":  # any frame beyond is where the user called ape
            return None
        if author == "user" and function != "make_node":
            return Source(file=file, line=line)
    return None


@functools.cache
def _author(file: str) -> Literal["ape", "library", "user"]:
    path = Path(file)
    if path.is_relative_to(_APE):
        return "user" if path.parent.name == "examples" else "ape"
    packages = [
        Path(sys.modules[name].__path__[0]) for name in _GRAPH_BUILDERS & sys.modules.keys()
    ]
    in_a_library = any(path.is_relative_to(each) for each in (_STANDARD_LIBRARY, *packages))
    is_installed = not _INSTALLED.isdisjoint(path.parts)
    return "library" if in_a_library or is_installed or file.startswith("<frozen") else "user"
