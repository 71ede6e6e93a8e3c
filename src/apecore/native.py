"""The compiled bindings, or in a build for CPUs only, an object that explains their absence."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from apecore.errors import CudaError, NoDeviceError


def installed_file(name: str) -> Path | None:
    """A file that the build put in the package. An editable install has two folders."""
    paths = (Path(folder, name) for folder in sys.modules["apecore"].__path__)
    return next((path for path in paths if path.exists()), None)


def release(destroy: Callable[[int], None], handle: int) -> None:
    """Destroy a handle in a finaliser, which may run after an error has made CUDA unusable."""
    with contextlib.suppress(CudaError):
        destroy(handle)


class _MissingBindings:
    """Takes the compiled module's place. Each of its functions raises `NoDeviceError`."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_"):
            raise AttributeError(name)

        def refuse(*_: object) -> NoReturn:
            raise NoDeviceError(self._reason)

        return refuse


def _load() -> tuple[object, str | None]:
    try:
        return importlib.import_module("apecore._native"), None
    except ImportError as error:
        note = installed_file("cpu_only.txt")
        cause = note.read_text() if note else f"its CUDA module doesn't load ({error})"
        reason = (
            f"this build of ape is for CPUs only, because {cause}; "
            "put CUDA 13's nvcc on PATH and install again with APE_CUDA=ON"
        )
        return _MissingBindings(reason), reason


WHY_NOT_BUILT: str | None
if TYPE_CHECKING:
    from apecore import _native

    cuda = _native
else:
    cuda, WHY_NOT_BUILT = _load()
