"""NVIDIA's libraries, found on first use in the user's toolkit or among the installed wheels."""

import functools
import importlib
from typing import Any

from apecore.errors import MissingLibraryError

# Each library's file, and the module that binds it.
_LIBRARIES = {
    "NVRTC": ("nvrtc", "cuda.bindings.nvrtc"),
    "cuBLAS": ("cublas", "nvmath.bindings.cublas"),
    "cuSOLVER": ("cusolver", "nvmath.bindings.cusolverDn"),
}


@functools.cache
def library(name: str) -> Any:
    """Load a library, and give the module of its Python bindings."""
    file, bindings = _LIBRARIES[name]
    try:
        importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(file)
        return importlib.import_module(bindings)
    except (ImportError, RuntimeError, OSError) as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:120]
        raise MissingLibraryError(
            f"{name} was not found ({cause}); "
            "install ape's `cuda` extra, or set CUDA_HOME to a full CUDA 13 toolkit"
        ) from None


def missing_libraries() -> dict[str, str]:
    """For each missing library, why it was not found and how to install it."""
    missing = {}
    for name in _LIBRARIES:
        try:
            library(name)
        except MissingLibraryError as error:
            missing[name] = str(error)
    return missing


def library_versions() -> dict[str, str]:
    """The version of each library that is installed."""
    missing, versions = missing_libraries(), {}
    if "NVRTC" not in missing:
        versions["nvrtc"] = "{1}.{2}".format(*library("NVRTC").nvrtcVersion())
    for name in ("cuBLAS", "cuSOLVER"):
        if name not in missing:
            module = importlib.import_module(f"nvmath.bindings.{name.lower()}")
            versions[name.lower()] = ".".join(str(module.get_property(part)) for part in range(3))
    return versions
