"""Describing and selecting GPUs, and the libraries and kernels that are installed."""

from apecore.devices import (
    build_description,
    cuda_versions,
    describe_device,
    get_device,
    set_device,
)
from apecore.jit.compiler import cache_folder, templates_version
from apecore.libraries import library_versions, missing_libraries
from apecore.timer.conditions import installed_gpus, wait_until_unthrottled

__all__ = [
    "build_description",
    "cache_folder",
    "cuda_versions",
    "describe_device",
    "get_device",
    "installed_gpus",
    "library_versions",
    "missing_libraries",
    "set_device",
    "templates_version",
    "wait_until_unthrottled",
]
