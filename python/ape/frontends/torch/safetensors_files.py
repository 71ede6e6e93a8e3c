"""The tensors in safetensors files, listed without reading their data."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from ape.errors import InputError, MissingFileError, summarise
from ape.files import PathLike

PLAIN_FLOATS = ("F64", "F32", "F16", "BF16")


class SavedTensor(NamedTuple):
    file: Path
    shape: tuple[int, ...]
    dtype: str  # as safetensors names it
    read: Callable[[], torch.Tensor]  # it can be pickled, and called on another host


def tensors_in(source: PathLike) -> dict[str, SavedTensor]:
    """By name. `source` is a file, or a folder of them."""
    import safetensors

    path = Path(source)
    files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not files or not path.exists():
        raise MissingFileError(f"there is no safetensors file at {path}")
    found: dict[str, SavedTensor] = {}
    for file in files:
        try:
            with safetensors.safe_open(file, "pt") as opened:
                slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
                types = {name: (tuple(x.get_shape()), x.get_dtype()) for name, x in slices.items()}
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(f"{file} can't be read as safetensors: {summarise(error)}") from None
        for name, (shape, dtype) in types.items():
            if name in found:
                raise InputError(f"{name} is in both {found[name].file} and {file}")
            found[name] = SavedTensor(file, shape, dtype, partial(_read, file.absolute(), name))
    return found


def _read(file: Path, name: str) -> torch.Tensor:
    import safetensors

    try:
        with safetensors.safe_open(file, "pt") as opened:
            return opened.get_tensor(name)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{name} can't be loaded on this host: {summarise(error)}") from None
