"""Modules that lie beside a graph file, which the file may import as a script would."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

import cloudpickle

_folders: list[str] = []  # of the graph files loaded so far, the latest first
_imported: dict[str, Path] = {}  # each sibling's name, and the folder that it came from


@contextlib.contextmanager
def importable(folder: Path) -> Iterator[None]:
    """Search `folder` first. Workers may not see it, so its modules are pickled by value."""
    _forget_namesakes(folder)
    add_folders([str(folder)])
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            _note_if_sibling(name, folder)


def folders() -> tuple[str, ...]:
    return tuple(_folders)


def add_folders(added: Iterable[str]) -> None:
    """Search these folders as a last resort, since an op may import a sibling when it runs."""
    _folders[:] = dict.fromkeys([*added, *_folders])
    if _folders and _Finder not in sys.meta_path:
        sys.meta_path.append(_Finder)


def workers_can_import(module: str | None) -> bool:
    """Whether it is an ordinary module: not a script, a notebook, a graph file or a sibling."""
    return module in sys.modules and module != "__main__" and module not in _imported


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # A bare subfolder would count as a package, and fool a library's test for an optional one.
        spec = None if path else PathFinder.find_spec(name, _folders)
        return spec if spec and spec.origin else None


def _note_if_sibling(name: str, folder: Path) -> None:
    module, top = sys.modules[name], folder / name.partition(".")[0]
    file = Path(getattr(module, "__file__", None) or next(iter(_package_folders(module)), "/"))
    if file == top.with_suffix(".py") or (file.is_relative_to(top) and file.suffix in ("", ".py")):
        _imported[name] = folder
        cloudpickle.register_pickle_by_value(module)


def _package_folders(module: ModuleType) -> Iterable[str]:
    """A package's folders. One with no `__init__.py` has no `__file__` to tell by."""
    return getattr(getattr(module, "__spec__", None), "submodule_search_locations", None) or ()


def _forget_namesakes(folder: Path) -> None:
    """Unload other folders' modules whose names `folder` has too, such as `model.py`."""
    for name, origin in list(_imported.items()):
        if origin != folder and PathFinder.find_spec(name.partition(".")[0], [str(folder)]):
            del _imported[name]
            sys.modules.pop(name, None)
